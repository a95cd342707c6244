"""A known model in the form that the solving kernels take, and the chain that a policy makes of it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph, linalg

from bhtpr.errors import ConvergenceError
from bhtpr.kernels.solving.backups import NOISE, Matrix, backward_induction
from bhtpr.kernels.solving.chains import bandwidths, chosen_chain, fill_band, mixed_chain
from bhtpr.kernels.solving.sweeps import relative_sweeps, symmetric_sweeps

# Rounding errors grow with the length of an episode. Past this they could reach a value's fifth digit.
MAX_EXPECTED_STEPS = 2e9
_PATIENCE = 4
# Up to this size, factorising costs less than a few iterations in Python.
_FEW_STATES = 200
_ITERATIONS, _REFINEMENTS = 100, 4


class Band:
    """A chain with its states in order of `ranks`, so that I - γP is zero away from its diagonal."""

    def __init__(self, matrix: Matrix, ranks: np.ndarray) -> None:
        self.matrix, self.ranks, size = matrix, ranks, len(ranks)
        self.up, self.down = bandwidths(matrix, ranks)
        # LAPACK's time as a share of a sparse solver's, both fitted to timings in units of about 0.1 ns.
        self.cost = size * (self.up + 30) * (self.down + 30) / (1200 * (len(matrix[1]) + 5 * size) + 3e6)

    def solve(self, rewards: np.ndarray, discount: float, values: np.ndarray) -> bool:
        """Set `values`, unless the system is singular."""
        rows = np.zeros((len(values), 2 * self.up + self.down + 1))
        fill_band(self.matrix, discount, self.ranks, self.up + self.down, rows)
        # LAPACK factorises the transpose, whose diagonal dominates each column, so it need swap no row.
        factors, pivots, singular = lapack.dgbtrf(rows.T, self.up, self.down, overwrite_ab=True)
        if not singular:
            values[self.ranks] = rewards
            values[:] = lapack.dgbtrs(factors, self.up, self.down, values, pivots, trans=1)[0][self.ranks]
        return not singular


class Chain(NamedTuple):
    """(S, S) transitions, whose row is empty where an episode ends, and (S,) expected rewards."""

    matrix: Matrix
    rewards: np.ndarray

    def graph(self) -> sparse.csr_array:
        starts, targets, chances = self.matrix
        shape = (len(self.rewards),) * 2
        return sparse.csr_array((chances, targets.view(np.int32), starts.view(np.int32)), shape, copy=True)

    def recurrent(self) -> np.ndarray:
        """The states that an episode, once there, visits for ever."""
        graph = self.graph()
        n_classes, classes = csgraph.connected_components(graph, connection="strong")
        lengths = np.diff(graph.indptr)
        sources = np.repeat(classes, lengths)
        closed = np.ones(n_classes, dtype=bool)
        closed[sources[sources != classes[graph.indices]]] = False
        return closed[classes] & (lengths > 0)

    def gaining(self, recurrent: np.ndarray) -> np.ndarray:
        """One state of each recurrent class whose cycles pay more than nothing."""
        gaining = np.zeros(len(recurrent), dtype=bool)
        if not (self.rewards[recurrent] > 0).any():
            return gaining
        states = np.flatnonzero(recurrent)
        graph = self.graph()[states][:, states]
        _, classes = csgraph.connected_components(graph, connection="strong")
        anchors = np.unique(classes, return_index=True)[1]
        # With nothing counted after a return to an anchor, its value is the reward of one cycle.
        graph.data[np.isin(graph.indices, anchors)] = 0.0
        matrix = (graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data)
        net, gross = (
            Chain(matrix, paid[states]).values(1.0) for paid in (self.rewards, np.abs(self.rewards))
        )
        gaining[states[anchors]] = net[anchors] > 1e-12 * gross[anchors]
        return gaining

    def values(self, discount: float) -> np.ndarray:
        """Exact to rounding. At a discount of 1, no state may be recurrent."""
        values = np.zeros(size := len(self.rewards))
        arguments = self.matrix, self.rewards, discount, 0.0
        if relative_sweeps(*arguments, values):
            return values
        band = Band(self.matrix, np.arange(size))
        # The cheaper it is to factorise, the sooner the sweeps give up.
        patience = int(min(band.cost, 1) * _PATIENCE)
        if patience and symmetric_sweeps(*arguments, patience, values):
            return values
        if band.cost <= 1 and band.solve(self.rewards, discount, values):
            return values
        graph = self.graph()
        band = Band(self.matrix, np.argsort(csgraph.reverse_cuthill_mckee(graph)))
        if band.cost <= 1 and band.solve(self.rewards, discount, values):
            return values
        system = sparse.eye_array(size, format="csr") - discount * graph
        # A flat grid's band is about √S wide. Much wider, even sparse factors fill in.
        fills_in = size > _FEW_STATES and max(band.up, band.down) > 2.5 * size**0.5
        if fills_in and (refined := self._by_bicgstab(system, discount)) is not None:
            return refined
        try:
            # The diagonal dominates, so no row need be swapped. Such factors have no dense blocks to group.
            factors = linalg.splu(
                system.tocsc(),
                "MMD_AT_PLUS_A",
                diag_pivot_thresh=0,
                relax=1,
                panel_size=1,
                options={"SymmetricMode": True},
            )
            return factors.solve(self.rewards)
        except RuntimeError as error:
            raise _too_long(int(graph.diagonal().argmax())) from error

    def _by_bicgstab(self, system: sparse.csr_array, discount: float) -> np.ndarray | None:
        """With the sweeps as its preconditioner. None unless only rounding is left."""

        def swept_once(rewards: np.ndarray) -> np.ndarray:
            symmetric_sweeps(self.matrix, rewards, discount, np.inf, 1, values := np.zeros(len(rewards)))
            return values

        preconditioner = linalg.LinearOperator(system.shape, swept_once, dtype=np.float64)
        values, residuals = np.zeros(len(self.rewards)), self.rewards
        for _ in range(_REFINEMENTS):
            scale = np.abs(residuals).max()
            with np.errstate(all="ignore"):
                step, status = linalg.bicgstab(
                    system, residuals / scale, rtol=1e-8, maxiter=_ITERATIONS, M=preconditioner
                )
            values += scale * step
            residuals = self.rewards - system @ values
            if np.abs(residuals).max() <= NOISE * np.abs(values).max() < np.inf:
                return values
            # A breakdown, which is negative, is cured by starting again.
            if status > 0:
                break
        return None

    def values_within(self, discount: float, steps: int) -> np.ndarray:
        return backward_induction(self.matrix, self.rewards[:, None].copy(), discount, steps)

    def check_length(self, discount: float) -> None:
        """Refuse a chain whose values rounding would spoil."""
        if (1 - discount) * MAX_EXPECTED_STEPS < 1:
            steps = Chain(self.matrix, np.ones(len(self.rewards))).values(discount)
            spoilt = ~((steps > 0.5) & (steps < MAX_EXPECTED_STEPS))
            if spoilt.any():
                raise _too_long(int(spoilt.argmax()))


class Model(NamedTuple):
    """Read-only: (S·A, S) transitions, and (S, A) expected rewards, -inf where no step can be taken."""

    transitions: sparse.csr_array
    rewards: np.ndarray

    @property
    def matrix(self) -> Matrix:
        transitions = self.transitions
        return transitions.indptr.view(np.uint32), transitions.indices.view(np.uint32), transitions.data

    def q_values(self, values: np.ndarray, discount: float) -> np.ndarray:
        return self.rewards + discount * (self.transitions @ values).reshape(self.rewards.shape)

    def chain(self, policy: np.ndarray) -> Chain:
        """Under (S,) actions or (S, A) probabilities. Action -1, or a row of zeros, ends the episode."""
        build = chosen_chain if policy.ndim == 1 else mixed_chain
        return Chain(*build(self.matrix, self.rewards, policy))


def _too_long(state: int) -> ConvergenceError:
    return ConvergenceError(
        f"Episodes from state {state} last over {MAX_EXPECTED_STEPS:,.0f} steps on average, too long for its "
        "value to be computed accurately. Give a lower discount, or a horizon."
    )
