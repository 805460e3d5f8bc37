"""The arguments of ``World.stochastic`` → a validated table of outcomes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcompass_envs.outcomes import (
    NO_SYMBOL,
    SUM_TOLERANCE,
    Floats,
    Indices,
    Outcomes,
    check_outcome_count,
)


def build_stochastic_outcomes(
    transitions: Any, emissions: Any, rewards: Any, start: Any, terminal: Any, first_symbols: Any
) -> Outcomes:
    """Expand each non-terminal state and action by next state, and then by symbol."""
    stacked, action_count = _stack_matrices("transitions", transitions)
    row_count, state_count = stacked.shape
    if state_count * action_count != row_count:
        shape = (action_count, row_count // action_count, state_count)
        raise ValueError(f"transitions must be [action, state, next state], not {shape}")
    is_terminal = _parse_terminal(terminal, state_count)

    state, action = np.divmod(np.flatnonzero(~is_terminal.repeat(action_count)), action_count)
    transition_rows = stacked[action * state_count + state]
    _normalize_rows("transitions", transition_rows, action, state)
    state, action = _repeat_per_entry(transition_rows, state, action)
    next_state = transition_rows.indices.astype(np.intp)

    emission_rows = _select_emissions(
        emissions, action_count, state_count, action, state, next_state
    )
    _normalize_rows("emissions", emission_rows, action, next_state)
    state, action, next_state, transition_probability = _repeat_per_entry(
        emission_rows, state, action, next_state, transition_rows.data
    )
    symbol = emission_rows.indices.astype(np.intp)
    symbol_count = emission_rows.shape[1]

    reward_shape = (action_count, state_count, state_count, symbol_count)
    return Outcomes(
        state=state,
        action=action,
        next_state=next_state,
        symbol=symbol,
        probability=transition_probability * emission_rows.data,
        reward=_select_rewards(rewards, reward_shape, action, state, next_state, symbol),
        start=_parse_start(start, is_terminal),
        first_symbols=_parse_first_symbols(first_symbols, state_count, symbol_count),
        terminal=is_terminal,
        action_count=action_count,
        symbol_count=symbol_count,
    )


def make_one_hot_matrix(columns: Indices, column_count: int) -> Any:
    """Return the sparse matrix whose row ``i`` has a 1 in ``columns[i]``."""
    from scipy.sparse import csr_array

    row_count = len(columns)
    shape = (row_count, column_count)
    return csr_array((np.ones(row_count), columns, np.arange(row_count + 1)), shape=shape)


def _stack_matrices(name: str, matrices: Any) -> tuple[Any, int]:
    """Return one sparse matrix with the rows of each action in turn, and the action count."""
    from scipy import sparse

    try:
        if sparse.issparse(matrices):
            action_count, row_count, column_count = matrices.shape
            stacked = matrices.reshape((action_count * row_count, column_count))
        else:
            blocks = [
                sparse.csr_array(matrix if sparse.issparse(matrix) else np.array(matrix, float))
                for matrix in matrices
            ]
            if len({block.shape for block in blocks}) != 1 or blocks[0].ndim != 2:
                raise ValueError("the matrices differ in shape, or are not 2-dimensional")
            action_count = len(blocks)
            stacked = sparse.vstack(blocks)
        stacked = sparse.csr_array(stacked, dtype=float)
    except TypeError, ValueError:
        raise ValueError(
            f"{name} must be an array with three axes, of which the first is the action, or a list "
            "with a matrix of one shape for each action, dense or sparse"
        ) from None
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    return stacked, action_count


def _select_emissions(
    emissions: Any,
    action_count: int,
    state_count: int,
    action: Indices,
    state: Indices,
    next_state: Indices,
) -> Any:
    """Return the probability of each symbol after each transition, as a sparse matrix."""
    from scipy import sparse

    if callable(emissions):
        rows = _stack_matrices("what emissions returns", [emissions(action, state, next_state)])[0]
        if rows.shape[0] != len(action):
            raise ValueError(f"emissions must return a row for each of {len(action)} transitions")
        return rows
    is_single_matrix = len(getattr(emissions, "shape", ())) == 2 or (
        not sparse.issparse(emissions) and np.ndim(emissions[0]) == 1
    )
    matrices = [emissions] if is_single_matrix else emissions
    stacked, matrix_count = _stack_matrices("emissions", matrices)
    row_count = stacked.shape[0] // matrix_count
    if row_count != state_count or matrix_count not in (1, action_count):
        raise ValueError(
            "emissions must be [action, next state, symbol] for the actions and states of the "
            f"transitions, not {(matrix_count, row_count, stacked.shape[1])}"
        )
    row_indices = action % matrix_count * state_count + next_state
    check_outcome_count(np.diff(stacked.indptr)[row_indices].sum())
    return stacked[row_indices]


def _normalize_rows(name: str, rows: Any, action: Indices, state: Indices) -> None:
    """Check that each row is a distribution, and scale it in place to a sum of 1."""
    check_outcome_count(rows.nnz)
    sums = rows.sum(axis=1)
    for row in np.flatnonzero(~(abs(sums - 1) <= SUM_TOLERANCE) | (abs(rows).sum(axis=1) != sums)):
        raise ValueError(
            f"{name}[{action[row]}, {state[row]}] must be probabilities that sum to 1, none of "
            f"them negative; their sum is {sums[row]:g}"
        )
    rows.data /= _repeat_per_entry(rows, sums)[0]


def _repeat_per_entry(rows: Any, *row_values: NDArray[Any]) -> list[NDArray[Any]]:
    """Repeat each row's value once for every stored entry of that row."""
    return [values.repeat(np.diff(rows.indptr)) for values in row_values]


def _select_rewards(rewards: Any, shape: tuple[int, ...], *cells: Indices) -> Floats:
    """Return the reward of each cell: arrays of actions, states, next states and symbols."""
    from scipy.sparse import issparse

    action, state, next_state, _ = cells
    action_count, state_count = shape[:2]
    if callable(rewards):
        values = rewards(*cells)
    elif issparse(rewards) or (isinstance(rewards, list | tuple) and any(map(issparse, rewards))):
        table, matrix_count = _stack_matrices("rewards", rewards)
        if (matrix_count, *table.shape) != (action_count, action_count * state_count, state_count):
            raise ValueError(f"sparse rewards must be [action, state, next state]: {shape[:3]}")
        values = table[action * state_count + state, next_state]
    else:
        table = np.asarray(rewards, np.float64)
        axes = [2] if table.ndim == 1 else list(range(min(table.ndim, 4)))
        try:
            broadcast_table = np.broadcast_to(table, [shape[axis] for axis in axes])
        except ValueError:
            raise ValueError(
                "rewards must be a number, [next state], [action, state], [action, state, next "
                f"state] or the same by symbol, which is {shape}; its shape is {table.shape}"
            ) from None
        values = broadcast_table[tuple(cells[axis] for axis in axes)]
    if np.shape(values) not in ((), action.shape) or not np.isfinite(values).all():
        raise ValueError("rewards must be finite, and one for each outcome")
    return np.full(len(action), values, np.float64)


def _parse_terminal(terminal: Any, state_count: int) -> NDArray[np.bool_]:
    values = np.array([*terminal] if isinstance(terminal, set) else terminal, ndmin=1)
    states = np.arange(state_count)
    if values.dtype == bool and values.shape == (state_count,):
        is_terminal = values
    elif not values.size or (values.dtype.kind in "iu" and np.isin(values, states).all()):
        is_terminal = np.isin(states, values)
    else:
        raise ValueError(
            f"terminal must list states from 0 to {state_count - 1}, or be one boolean per state"
        )
    if is_terminal.all():
        raise ValueError("terminal contains every state, so no step can be taken")
    return is_terminal


def _parse_start(start: Any, is_terminal: NDArray[np.bool_]) -> Floats:
    if start is None:
        return ~is_terminal / (~is_terminal).sum()
    state_count = len(is_terminal)
    weights = np.array(np.arange(state_count) == start if np.ndim(start) == 0 else start, float)
    is_distribution = (weights >= 0).all() and abs(weights.sum() - 1) <= SUM_TOLERANCE
    if weights.shape != (state_count,) or not is_distribution or weights[is_terminal].any():
        raise ValueError(
            f"start must be a state, or {state_count} probabilities that sum to 1, and no episode "
            "may start in a terminal state"
        )
    return weights / weights.sum()


def _parse_first_symbols(first_symbols: Any, state_count: int, symbol_count: int) -> Indices:
    if first_symbols is None:
        return np.full(state_count, NO_SYMBOL, np.intp)
    symbols = np.asarray(first_symbols)
    if (
        symbols.shape != (state_count,)
        or not np.isin(symbols, range(NO_SYMBOL, symbol_count)).all()
    ):
        raise ValueError(
            f"first_symbols must be {state_count} symbols, each from 0 to {symbol_count - 1}, or -1"
        )
    return symbols.astype(np.intp)
