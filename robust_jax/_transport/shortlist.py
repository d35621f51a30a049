"""The network simplex on a shortlist of routes, which grows until no other route would help.

An optimal plan uses fewer than n + m of the n × m routes. Dual prices that no route undercuts
prove that the shortlist's plan is optimal among all.
"""

from typing import Any

import numpy as np
import ot
from scipy.sparse import coo_array

Solution = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# With fewer rows or columns, a shortlist saves nothing.
_LEAST_SIDE = 300
_FIRST, _MORE = 24, 4  # Routes for each row.
_SHARPNESS = np.array([4, 16, 64, 256])
_MOST_ROUNDS = 40
_OPTIMAL = 1


def solve(costs: np.ndarray, supply: np.ndarray, demand: np.ndarray) -> Solution:
    """Rows, columns and flows in row order, and both prices. Costs are in [0, 1]."""
    n, m = costs.shape
    if min(n, m) >= _LEAST_SIDE:
        listed = np.zeros(n * m, bool)
        listed[_feasible(supply, demand)] = listed[_promising(costs, supply, demand)] = True
        # The solver's prices carry rounding errors of this size.
        tolerance = 4 * (n + m) * np.finfo(float).eps
        for _ in range(_MOST_ROUNDS):
            i, j = np.divmod(np.flatnonzero(listed), m)
            flow, log = _simplex(supply, demand, coo_array((costs[i, j], (i, j)), (n, m)))
            found, saving = _cheapest(costs, log["u"], log["v"], _MORE)
            better = found[saving < -tolerance]
            if listed[better].all():
                flow.sum_duplicates()  # This sorts it.
                used = flow.data > 0
                return flow.row[used], flow.col[used], flow.data[used], log["u"], log["v"]
            listed[better] = True
    flow, log = _simplex(supply, demand, costs)
    i, j = np.nonzero(flow)
    return i, j, flow[i, j], log["u"], log["v"]


def _simplex(supply: np.ndarray, demand: np.ndarray, costs: Any) -> tuple[Any, dict[str, Any]]:
    flow, log = ot.emd(supply, demand, costs, numItermax=2**62, log=True)
    if log["result_code"] != _OPTIMAL:
        raise RuntimeError(f"The network simplex failed: {log['warning']}")
    return flow, log


def _feasible(supply: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """The staircase of routes that fills rows and columns in order, as flat indices."""
    ends = np.concatenate([np.cumsum(supply)[:-1], np.cumsum(demand)[:-1]])
    steps = np.where(np.argsort(ends, kind="stable") < len(supply) - 1, len(demand), 1)
    return np.concatenate([[0], np.cumsum(steps)])


def _promising(costs: np.ndarray, supply: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """Routes drawn from a rough Sinkhorn plan. The cheapest would crowd into the same columns."""
    a, b = ((masses / masses.sum()).clip(1e-12).astype(np.float32) for masses in (supply, demand))
    v, kernel = np.zeros_like(b), np.empty(costs.shape, np.float32)
    for epsilon in (max(float(costs[::16].mean()), 1e-12) / _SHARPNESS).astype(np.float32):
        np.subtract(v[None], costs, out=kernel, dtype=np.float32)
        kernel -= kernel.max(axis=1, keepdims=True)
        kernel /= epsilon
        np.exp(np.maximum(kernel, -20, out=kernel), out=kernel)
        scale = np.ones_like(b)
        for _ in range(10):
            scale = (b / (a / (kernel @ scale) @ kernel)).clip(1e-10, 1e10)
        v += epsilon * np.log(scale)
    odds = np.random.default_rng(0).standard_exponential(sum(costs.shape), np.float32) + 1e-9
    kernel *= (scale / b)[None]  # A light column needs routes too.
    kernel /= np.lib.stride_tricks.sliding_window_view(odds, len(b))[: len(a)]
    return _cheapest(np.negative(kernel, out=kernel), 0 * a, 0 * b, _FIRST)[0]


def _cheapest(
    costs: np.ndarray, u: np.ndarray, v: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices of each row's `count` lowest costs less prices, and those values."""
    n, m = costs.shape
    found, values = np.empty((n, count), np.int64), np.empty((n, count))
    height = max(2**16 // m, 16)  # Keeps a strip in the cache.
    for start in range(0, n, height):
        strip = np.subtract(costs[start : start + height], v[None], order="C")
        rows = np.arange(len(strip))
        for rank in range(count):
            best = strip.argmin(axis=1)
            found[start + rows, rank], values[start + rows, rank] = best, strip[rows, best]
            strip[rows, best] = np.inf
    return (found + m * np.arange(n)[:, None]).ravel(), (values - u[:, None]).ravel()
