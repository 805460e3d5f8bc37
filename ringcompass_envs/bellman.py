"""Solvers of the Bellman equation v = r + P v, for a sparse substochastic matrix P.

LU factorization is fast on long, narrow graphs, where iteration is slow. On well-connected graphs
its factors are dense and it takes cubic time, while iteration converges in a few dozen steps.
"""

from collections.abc import Callable
from math import ceil

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array, tril, triu
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import LinearOperator, gcrotmk, splu

from ringcompass_envs.outcomes import Floats, Indices

type Solve = Callable[[Floats], Floats]

_SMALL_STATE_COUNT = 1000  # always factorized, since even dense factors are cheap

# Costs are in matrix-vector products.
_CHEAP_FACTORIZATION = 10_000
_PLAIN_ITERATION_COST = 8  # mostly the orthogonalization
_PRECONDITIONED_ITERATION_COST = 30
_MAX_LU_OVERHEAD = 30

_ROUND_TOLERANCE = 1e-4  # the relative residual of a correction; a tighter one may be unattainable
_MAX_PLAIN_CYCLES = 5
_MAX_PRECONDITIONED_CYCLES = 50
_MAX_STALLED_ROUNDS = 5
_CYCLE_LENGTH = 15
_RECYCLED_VECTOR_COUNT = 8


class BellmanSolver:
    """Solves (I - P) v = r for any number of vectors r. I - P must be nonsingular.

    It iterates until the work spent on all vectors equals the estimated cost of an LU
    factorization, and then factorizes. A cheap factorization is done at once.

    Args:
        transition_matrix: P, the discounted probability of each ``[state, next state]``.
    """

    def __init__(self, transition_matrix: csr_array) -> None:
        state_count = transition_matrix.shape[0]
        self._matrix = csr_array(eye_array(state_count) - transition_matrix)
        self._solve_directly: Solve | None = None
        self._preconditioner: LinearOperator | None = None
        self._product_budget = 0.0
        if not transition_matrix.nnz:
            self._solve_directly = np.copy
        elif state_count > _SMALL_STATE_COUNT:
            self._levels = _LevelStructure(self._matrix)
            if (cost := self._levels.estimate_factorization_cost()) > _CHEAP_FACTORIZATION:
                self._product_budget = cost

    def solve(self, rewards: Floats) -> Floats:
        """Return v for r = ``rewards``."""
        if self._solve_directly is None:
            if (values := self._solve_iteratively(rewards)) is not None:
                return values
            self._solve_directly = splu(self._matrix.tocsc()).solve
        return self._solve_directly(rewards)

    def _solve_iteratively(self, rewards: Floats) -> Floats | None:
        """Run GCROT(m, k), a restarted GMRES. Return None if it stagnates or exceeds the budget.

        The result satisfies |r - (I - P) v| <= (entries in the row + 2) ε (max |r| + max |v|) in
        every row, which is the rounding error of evaluating that row.
        """
        matrix = self._matrix
        row_tolerances = (np.diff(matrix.indptr) + 2) * np.finfo(float).eps
        values = np.zeros(len(rewards))
        best_norm = np.inf
        stalled_rounds = 0
        while self._product_budget > 0 and stalled_rounds < _MAX_STALLED_ROUNDS:
            residual = rewards - matrix @ values
            if (abs(residual) <= row_tolerances * (abs(rewards).max() + abs(values).max())).all():
                return values
            norm = float(scipy.linalg.norm(residual))
            stalled_rounds = 0 if norm < 0.99 * best_norm else stalled_rounds + 1
            best_norm = min(best_norm, norm)
            correction, is_converged = self._run_round(residual / norm)
            values += norm * correction
            if not is_converged and self._preconditioner is None and self._product_budget > 0:
                self._preconditioner = _build_preconditioner(matrix, self._levels.find_narrow())
        return None

    def _run_round(self, residual: Floats) -> tuple[Floats, bool]:
        """Solve for one correction of iterative refinement. Return it, and whether it converged."""
        is_plain = self._preconditioner is None
        iteration_cost = _PLAIN_ITERATION_COST if is_plain else _PRECONDITIONED_ITERATION_COST
        cycle_cost = _CYCLE_LENGTH * iteration_cost

        def charge_cycle(_: Floats) -> None:
            self._product_budget -= cycle_cost

        max_cycles = _MAX_PLAIN_CYCLES if is_plain else _MAX_PRECONDITIONED_CYCLES
        correction, status = gcrotmk(
            self._matrix,
            residual,
            rtol=_ROUND_TOLERANCE,
            maxiter=min(max_cycles, ceil(self._product_budget / cycle_cost)),
            M=self._preconditioner,
            callback=charge_cycle,
            m=_CYCLE_LENGTH,
            k=_RECYCLED_VECTOR_COUNT,
        )
        return correction, status == 0


class _LevelStructure:
    """The levels of a breadth-first search from a peripheral state of each connected component.

    Each level separates the graph, so the level widths predict the fill-in of a factorization.
    Hubs, such as the state that every reset leads to, are left out, and costed separately.
    """

    def __init__(self, matrix: csr_array) -> None:
        state_count = matrix.shape[0]
        out_degrees = np.diff(matrix.indptr)
        in_degrees = np.bincount(matrix.indices, minlength=state_count)
        self._is_hub = in_degrees + out_degrees > 10 * np.sqrt(state_count)  # COLAMD's threshold
        # SuperLU orders dense columns last, but one dense row fills in all later rows.
        self._hub_cost = float(self._is_hub.sum()) ** 3 + float(out_degrees.max()) ** 2
        self._entry_count = matrix.nnz
        graph = abs(_select_states(matrix, ~self._is_hub) if self._is_hub.any() else matrix)
        _, components = connected_components(graph, directed=False)
        depths = np.zeros(state_count, np.intp)
        for _ in range(2):  # the second search starts where the first one ended
            roots = _find_deepest_states(components, depths)
            distances = dijkstra(graph, False, roots, unweighted=True, min_only=True)
            depths = distances.astype(np.intp)
        level_counts = depths[_find_deepest_states(components, depths)] + 1
        self._first_levels = level_counts.cumsum() - level_counts
        self._state_levels = self._first_levels[components] + depths
        self._widths = np.bincount(self._state_levels).astype(float)

    def estimate_factorization_cost(self, max_width: float = np.inf) -> float:
        """Estimate the cost of LU on the levels up to ``max_width``, in matrix-vector products.

        A component costs Σ width² × the largest increase in width from one level to the next. For
        n states that is n on a corridor, n^1.5 on a 2-D grid, n² on a 3-D grid and n³ on a random
        graph: the operation counts of nested dissection. SuperLU's ordering exceeds them by a
        factor that was measured to be near that increase, up to ``_MAX_LU_OVERHEAD``.
        """
        widths = np.where(self._widths <= max_width, self._widths, 0)
        growth = np.maximum.reduceat(np.diff(widths, prepend=0).clip(1), self._first_levels)
        overhead = growth.clip(max=_MAX_LU_OVERHEAD)
        operation_count = (overhead * growth) @ np.add.reduceat(widths**2, self._first_levels)
        if max_width == np.inf:
            operation_count += _MAX_LU_OVERHEAD * self._hub_cost
        return float(operation_count / self._entry_count)

    def find_narrow(self) -> NDArray[np.bool_]:
        """Return a mask of the states in levels that are narrow enough to factorize cheaply."""
        max_width = self._widths.max()
        while max_width > 1 and self.estimate_factorization_cost(max_width) > _CHEAP_FACTORIZATION:
            max_width /= 2
        return (self._widths[self._state_levels] <= max_width) & ~self._is_hub


def _find_deepest_states(components: Indices, depths: Indices) -> Indices:
    """Return a state of maximum depth for each component."""
    keys = np.zeros(components.max() + 1, np.int64)
    np.maximum.at(keys, components, depths * len(depths) + np.arange(len(depths)))
    return keys % len(depths)


def _select_states(matrix: csr_array, mask: NDArray[np.bool_]) -> csr_array:
    """Return ``matrix`` with zeros in the rows and columns outside ``mask``."""
    selected = csr_array(matrix.multiply(mask[:, None]).multiply(mask))
    selected.eliminate_zeros()
    return selected


def _build_preconditioner(matrix: csr_array, is_narrow: NDArray[np.bool_]) -> LinearOperator:
    """Block Jacobi with two blocks: LU on the narrow states, and Gauss-Seidel on the others."""
    blocks: list[tuple[Indices, Solve]] = []
    if (narrow := np.flatnonzero(is_narrow)).size:
        blocks.append((narrow, splu(matrix[narrow][:, narrow].tocsc()).solve))
    if (wide := np.flatnonzero(~is_narrow)).size:
        wide = wide[_sort_along_transitions(matrix[wide][:, wide])]
        blocks.append((wide, _build_gauss_seidel(matrix[wide][:, wide])))

    def apply_blocks(residual: Floats) -> Floats:
        correction = np.empty_like(residual)
        for states, solve_block in blocks:
            correction[states] = solve_block(residual[states])
        return correction

    return LinearOperator(matrix.shape, apply_blocks, dtype=float)


def _sort_along_transitions(matrix: csr_array) -> Indices:
    """Order the states topologically, and within a cycle by each one's most probable transition.

    SciPy numbers strong components in topological order. Only the speed depends on that.
    """
    states = np.arange(matrix.shape[0])
    entry_order = np.lexsort((matrix.data, states.repeat(np.diff(matrix.indptr))))
    successors = matrix.indices[entry_order[matrix.indptr[:-1]]]  # at each row's minimum
    most_probable = csr_array((np.ones(len(states)), (states, successors)), shape=matrix.shape)
    graphs = most_probable, matrix
    return np.lexsort([connected_components(graph, connection="strong")[1] for graph in graphs])


def _build_gauss_seidel(matrix: csr_array) -> Solve:
    """Symmetric Gauss-Seidel: r -> (D + U)⁻¹ D (D + L)⁻¹ r, for ``matrix`` = L + D + U."""
    lower, upper = (
        splu(triangle, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
        for triangle in (tril(matrix, format="csc"), triu(matrix, format="csc"))
    )
    diagonal = matrix.diagonal()
    return lambda residual: upper.solve(diagonal * lower.solve(residual))
