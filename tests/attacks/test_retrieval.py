"""Retrieval under attack, against closed forms and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.spatial.distance import cdist

import robust_jax as rj
from robust_jax._attacks import gallery, retrieval


def linear(w, x):
    return x @ w


@pytest.mark.parametrize("large", [False, True])
def test_a_linear_encoder_keeps_its_nearest_item_just_when_theory_says(
    large, key, rng, monkeypatch
):
    if large:
        for module in (gallery, retrieval):
            monkeypatch.setattr(module, "WHOLE", 256)
    w, x = np.float32(rng.normal(size=(10, 6))), np.float32(rng.normal(size=(30, 10)))
    items = np.float32(rng.normal(size=(1500 if large else 100, 6)))
    unit = items / np.linalg.norm(items, axis=1, keepdims=True)
    apart = (unit[(x @ w @ unit.T).argmax(axis=1)][:, None] - unit[None]) @ w.T
    lengths = np.abs(apart).sum(axis=2)
    exact = np.nanmin(np.einsum("njd,nd->nj", apart, x) / np.where(lengths, lengths, np.nan), 1)
    ball = rj.Ball("linf", np.median(exact), bounds=None)
    found = rj.robust_retrieval(key, Partial(linear, w), x, items, ball, batch_size=8)
    assert found.clean == 1 and not found.masked
    np.testing.assert_array_equal(found.survived, exact > ball.radius)


@pytest.fixture
def plane(rng):
    """Queries and items in a plane, and a fine grid over each query's ball."""
    x, items = np.float32(rng.random((40, 2))), np.float32(rng.random((30, 2)))
    grid = np.stack(np.meshgrid(*[np.linspace(-0.06, 0.06, 41)] * 2), -1).reshape(-1, 2)
    distances = np.stack([cdist(each + grid, items) for each in x])
    return x, items, rj.Ball("linf", 0.06, bounds=None), distances


def by_several_keys(key, encode, *rest, **options):
    """The first result, and the share that survives all. One key may miss a sliver of a ball."""
    each = [rj.robust_retrieval(k, encode, *rest, **options) for k in jax.random.split(key, 6)]
    least = np.all([found.survived for found in each], axis=0).mean()
    assert np.median([found.robust for found in each]) <= least + 1.001 / 40
    return each[0], least


def test_recall_at_three_with_labels_is_that_of_a_grid_search(plane, key, rng):
    x, items, ball, distances = plane
    asked, labels = (rng.choice([*"abc"], len(each)) for each in (x, items))
    options = {"query_labels": asked, "gallery_labels": labels, "similarity": "euclidean"}
    far = Partial(jnp.add, np.float32(100))
    found, least = by_several_keys(key, far, x, items + 100, ball, k=3, **options)

    def recalled(distances):
        return (labels[np.argsort(distances)[..., :3]] == asked[:, None, None]).any(axis=2)

    assert found.clean == recalled(cdist(x, items)[:, None]).mean()
    np.testing.assert_array_equal(
        found.survived, recalled(cdist(found.x_adv, items)[:, None])[:, 0]
    )
    assert 0 < least <= recalled(distances).all(axis=1).mean() < found.clean


def test_impersonation_succeeds_where_the_ball_meets_the_targets_cell(plane, key):
    x, items, ball, distances = plane
    targets = np.argsort(cdist(x, items))[:, 2]
    options = {"targets": targets, "similarity": "euclidean"}
    found, least = by_several_keys(key, Partial(jnp.add, np.float32(0)), x, items, ball, **options)
    reachable = (distances.argmin(axis=2) == targets[:, None]).any(axis=1)
    assert found.clean == 1 and 0 < least <= 1 - reachable.mean()
    np.testing.assert_array_equal(found.survived, cdist(found.x_adv, items).argmin(1) != targets)


def test_a_tie_is_a_loss(key):
    x, items = np.eye(2, dtype=np.float32), np.float32([[1, 0], [1, 0], [0, 1]])
    found = rj.robust_retrieval(key, lambda x: x, x, items, rj.Ball("l2", 0, bounds=None))
    assert found.survived.tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gallery": np.ones((3, 5))}, "codes of 2"),
        ({"gallery": np.full((3, 2), np.nan)}, "NaN"),
        ({"k": 3}, "under the gallery's 3"),
        ({"query_labels": [0, 1]}, "both"),
        ({"query_labels": [0, 1], "gallery_labels": ["0", "1", "1"]}, "same form"),
        ({"targets": [0, 3]}, "from 0 to 2"),
    ],
)
def test_bad_input(options, message, key):
    given = {"gallery": np.ones((3, 2)), "ball": rj.Ball("l2", 1, bounds=None)} | options
    with pytest.raises(rj.InputError, match=message):
        rj.robust_retrieval(key, Partial(linear, np.eye(2)), np.eye(2), **given)
