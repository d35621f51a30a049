import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj


@pytest.mark.parametrize("gain", [1, 1e-4])
def test_only_an_adversarial_head_gives_up_a_fragile_feature(gain, key, rng):
    """The first feature is robust and 90% right. The second is perfect, but within reach."""
    y = rng.integers(0, 2, 1000)
    sign = 2 * y - 1
    x = np.column_stack([2 * sign * rng.choice([1, -1], 1000, p=[0.9, 0.1]), 0.1 * sign])

    def accuracies(ball):
        head = rj.nets.LinearHead(2)
        logits = rj.train_head(key, lambda x: gain * x, x, y, ball, head=head, steps=600).logits
        corners = [np.array([[a, b]]) for a in (-0.3, 0.3) for b in (-0.3, 0.3)]
        survives = np.all([logits(x + corner).argmax(1) == y for corner in corners], axis=0)
        return np.mean(logits(x).argmax(1) == y), survives.mean()

    assert accuracies(None) == (1, 0)
    assert accuracies(rj.Ball("linf", 0.3, bounds=None)) == pytest.approx((0.9, 0.9), abs=0.03)


def test_stopping_early_keeps_the_head_from_before_it_leans_on_a_fragile_feature(key, rng):
    """Copies of the robust feature are learned first; the fragile one is needed last."""
    y = rng.integers(0, 2, 1200)
    sign = 2 * y - 1
    robust = 2 * sign * rng.choice([1, -1], 1200, p=[0.9, 0.1])
    x, ball = np.column_stack([*[robust] * 30, 0.1 * sign]), rj.Ball("linf", 0.3, bounds=None)

    def survivors(**options):
        head = rj.nets.LinearHead(2)
        logits = rj.train_head(
            key, jnp.asarray, x, y, None, head=head, steps=2000, **options
        ).logits
        worst = rj.pgd(key, lambda x: -sign * (logits(x) @ jnp.array([-1, 1])), x, ball)
        return np.mean(logits(worst).argmax(1) == y)

    assert survivors() == 0
    assert survivors(stop_early=ball) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("y", "message"),
    [([0, 1, 2], "2 classes"), ([0, 1], "shape"), ([0.0, 1.0, 1.0], "integers"), ([1] * 3, "two")],
)
def test_bad_labels(y, message, key):
    with pytest.raises(ValueError, match=message):
        rj.train_head(key, jnp.tanh, np.eye(3), y, None, head=rj.nets.LinearHead(2))
