"""The transport linear program, on the host in float64, by POT's network simplex."""

import dataclasses

import numpy as np

from .._core.messages import InputError
from . import shortlist

# The solver needs about 50 bytes for each entry of the cost matrix.
MAX_ENTRIES = 10**8


@dataclasses.dataclass(frozen=True)
class Plan:
    """The entries with mass, at most n + m - 1 of them in row order, and the dual prices."""

    rows: np.ndarray
    columns: np.ndarray
    mass: np.ndarray
    row_prices: np.ndarray
    column_prices: np.ndarray

    def total(self, costs: np.ndarray) -> float:
        return float(self.mass @ costs[self.rows, self.columns].astype(np.float64))


def check_size(n: int, m: int, remedy: str = "Use a random subset of each class.") -> None:
    if n * m > MAX_ENTRIES:
        raise InputError(
            f"{n:,} × {m:,} points are too many for exact transport, which takes up to "
            f"{MAX_ENTRIES:,} pairs. {remedy}"
        )


def solve(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> Plan:
    """An optimal plan between masses `a` and `b`, whose sums are equal up to rounding."""
    rows, columns = np.flatnonzero(a), np.flatnonzero(b)
    reduced = costs if a.all() and b.all() else costs[np.ix_(rows, columns)]
    # A constant added to a row or column changes no plan, and the solver wants costs in [0, 1].
    row_least = reduced.min(axis=1).astype(np.float64)
    reduced = np.subtract(reduced, row_least[:, None], dtype=np.float64, order="C")
    column_least = reduced.min(axis=0)
    reduced -= column_least
    supply, demand = _solver_masses(a[rows], b[columns])
    unit = 1.0
    while True:
        top = reduced.max() or 1.0
        reduced /= top
        unit *= top
        i, j, flow, *prices = shortlist.solve(reduced, supply, demand)
        mass = flow * (a.sum() / supply.sum())
        # Huge unused costs drown the others in rounding. Rerouting saves at most min(n, m) used
        # costs, so no optimal plan takes a route above this cap, and capping changes nothing.
        cap = 2 * min(reduced.shape) * reduced[i, j].max()
        if not 0 < cap < 1e-3:
            break
        np.minimum(reduced, cap, out=reduced)

    u, v = np.empty(len(a)), np.empty(len(b))
    u[rows], v[columns] = row_least + unit * prices[0], column_least + unit * prices[1]
    # A point without mass is priced at its cheapest route, which is what mass there would cost.
    u[a == 0] = (costs[np.ix_(a == 0, columns)] - v[columns]).min(axis=1)
    v[b == 0] = (costs[np.ix_(rows, b == 0)] - u[rows, None]).min(axis=0)
    shift = (a @ u - b @ v) / (2 * a.sum())
    return Plan(rows[i], columns[j], mass, u - shift, v + shift)


def _solver_masses(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if np.ptp(a) == 0 and np.ptp(b) == 0:
        # Whole numbers flow without rounding, so equal classes give a true permutation.
        return np.full(len(a), float(len(b))), np.full(len(b), float(len(a)))
    return a / a.sum(), b / b.sum()
