import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._attacks.accuracy import attacked_accuracy


@pytest.mark.parametrize(
    ("norm", "dual", "classes", "scale"),
    [("linf", 1, 2, 1), ("linf", 1, 5, 1000), ("l2", 2, 3, 1), ("l1", np.inf, 3, 1)],
)
def test_is_exact_on_a_linear_model(norm, dual, classes, scale, key, rng, lengths):
    x, w = rng.normal(size=(300, 6)).astype(np.float32), rng.normal(size=(6, classes))
    y = (x @ w + rng.normal(size=(300, classes))).argmax(1)
    gaps = w.T[y][:, None] - w.T[None]
    margins = np.einsum("nkd,nd->nk", gaps, x) - 0.2 * np.linalg.norm(gaps, dual, axis=2)
    ball = rj.Ball(norm, 0.2, bounds=None)
    found = attacked_accuracy(key, lambda x: scale * x @ w, x, y, ball, steps=10, step_size=0.05)
    assert found.clean == np.mean((x @ w).argmax(1) == y)
    assert found.robust == np.mean(margins.min(1) >= 0)
    assert found.robust <= found.pgd <= found.clean
    assert found.robust == np.mean((found.x_adv @ w).argmax(1) == y)
    assert lengths(norm, found.x_adv, x).max() <= 0.2 + 1e-6


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (lambda x: x * jnp.nan, [0, 1], "NaN"),
        (lambda x: x, [0, -1], "count from 0"),
        (lambda x: x, [0, 2], "2 classes"),
    ],
)
def test_gives_an_error_and_never_a_score(model, y, message, key):
    ball = rj.Ball("linf", 0.1, bounds=None)
    with pytest.raises(ValueError, match=message):
        attacked_accuracy(key, model, np.eye(2), y, ball, steps=1, step_size=0.1)
