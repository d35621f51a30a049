"""Maximum flows through a dense bipartite graph, of which the solver sees only what it needs."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

# Edges offered to the solver for each vertex. On points along a line only a few particular edges
# help, so the offer doubles with each round.
_OFFER, _MOST_OFFERED = 8, 256
_STRIP = 512


@dataclasses.dataclass(frozen=True)
class _Block:
    """Some rows and columns of the graph, and the edges among them found so far."""

    rows: np.ndarray
    columns: np.ndarray
    known: sparse.csr_array

    def part(self, rows: np.ndarray, columns: np.ndarray) -> "_Block":
        return _Block(self.rows[rows], self.columns[columns], self.known[rows][:, columns])


@dataclasses.dataclass(frozen=True)
class _Flow:
    """A maximum flow, and the rows and columns that could still be reached from the source."""

    block: _Block
    amounts: sparse.csr_array
    open_rows: np.ndarray
    open_columns: np.ndarray


def matching(edges: np.ndarray) -> np.ndarray:
    """A largest set of disjoint edges, as (row, column) pairs."""
    flow = _maximum_flow(edges, _joined(edges), 1, 1, np.random.default_rng(0))
    rows, columns = flow.amounts.nonzero()
    return np.stack([flow.block.rows[rows], flow.block.columns[columns]], axis=1)


def balanced_blocks(edges: np.ndarray) -> Iterator[tuple[int, int]]:
    """Splits the graph until each block's rows can spread evenly over its columns.

    Yields the numbers of rows and columns of each block that has both. Under any proper loss the
    best classifier gives a block's points its share of rows (Bhagoji et al. 2021).
    """
    rng, pending = np.random.default_rng(0), [_joined(edges)]
    while pending:
        block = pending.pop()
        n, m = len(block.rows), len(block.columns)
        if min(n, m) == 1:
            yield n, m
        elif n and m:
            flow = _maximum_flow(edges, block, m, n, rng)
            if not flow.open_rows.any():
                yield n, m
            else:
                pending.append(flow.block.part(flow.open_rows, flow.open_columns))
                pending.append(flow.block.part(~flow.open_rows, ~flow.open_columns))


def _joined(edges: np.ndarray) -> _Block:
    rows, columns = np.flatnonzero(edges.any(axis=1)), np.flatnonzero(edges.any(axis=0))
    return _Block(rows, columns, sparse.csr_array((len(rows), len(columns)), dtype=bool))


def _maximum_flow(
    edges: np.ndarray, block: _Block, supply: int, demand: int, rng: np.random.Generator
) -> _Flow:
    """Each row supplies up to `supply`, each column takes up to `demand`, and edges are unbounded.

    A large radius joins most pairs, and all those edges would take gigabytes. But a flow on some
    of them is maximal on all once no other edge crosses its cut, so only crossing edges are added.
    The draws decide how soon that happens, and never the flow's value.
    """
    offer = _OFFER
    while True:
        flow = _solve(block, supply, demand)
        rows, columns = np.flatnonzero(flow.open_rows), np.flatnonzero(~flow.open_columns)
        i, j = _sample(edges, block.rows[rows], block.columns[columns], offer, rng)
        offer = min(2 * offer, _MOST_OFFERED)
        if not len(i):
            return flow
        more = sparse.csr_array((np.ones(len(i), bool), (rows[i], columns[j])), block.known.shape)
        block = dataclasses.replace(block, known=block.known + more)


def _solve(block: _Block, supply: int, demand: int) -> _Flow:
    (n, m), (i, j) = block.known.shape, block.known.nonzero()
    source, sink = n + m, n + m + 1
    tails = np.concatenate([np.full(n, source), i, n + np.arange(m)], dtype=np.int32)
    heads = np.concatenate([np.arange(n), n + j, np.full(m, sink)], dtype=np.int32)
    room = np.repeat(np.array([supply, supply + 1, demand], np.int32), [n, len(i), m])
    graph = sparse.csr_array((room, (tails, heads)), (n + m + 2, n + m + 2))
    amounts = sparse.csr_array(csgraph.maximum_flow(graph, source, sink).flow)
    reached = np.zeros(n + m + 2, bool)
    reached[csgraph.breadth_first_order(graph > amounts, source, return_predecessors=False)] = True
    return _Flow(block, amounts[:n, n : n + m], reached[:n], reached[n : n + m])


def _sample(
    edges: np.ndarray, rows: np.ndarray, columns: np.ndarray, offer: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A few random edges at each of these rows and columns; none only if there are none."""
    among = edges[np.ix_(rows, columns)]
    by_row, by_column = _per_row(among, offer, rng), _per_row(among.T, offer, rng)
    return np.append(by_row[0], by_column[1]), np.append(by_row[1], by_column[0])


def _per_row(edges: np.ndarray, offer: int, rng: np.random.Generator) -> np.ndarray:
    found = [np.zeros((2, 0), int)]
    for start in range(0, len(edges) if edges.size else 0, _STRIP):
        strip = np.ascontiguousarray(edges[start : start + _STRIP])
        places, degrees = np.flatnonzero(strip), np.count_nonzero(strip, axis=1)
        ends = np.cumsum(degrees)[degrees > 0]
        drawn = rng.integers(ends - degrees[degrees > 0], ends, (offer, len(ends)))
        i, j = np.divmod(places[np.unique(drawn)], edges.shape[1])
        found.append(np.stack([start + i, j]))
    return np.concatenate(found, axis=1)
