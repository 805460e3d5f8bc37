"""A parsed file → a world."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ringcompass_envs.cassandra.parser import ParsedFile
from ringcompass_envs.cassandra.tokens import ParseError, TokenStream
from ringcompass_envs.outcomes import SUM_TOLERANCE, Indices, check_outcome_count
from ringcompass_envs.world import DEFAULT_DISCOUNT, World, make_default_questions

MAX_BYTES = 200_000_000


class _Rows(NamedTuple):
    """Probability distributions as a sparse matrix."""

    matrix: Any
    positions: Indices  # of the last entry that wrote to each row, or 0


def read_pomdp(path: str | PathLike[str]) -> World:
    """Read a file in Cassandra's format as a continuing world. Nothing is observed at a reset."""
    file = Path(path).expanduser()
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes")
    text = file.read_text("utf-8-sig", errors="replace")  # a comment may be in any encoding
    try:
        if "\0" in text:
            raise ParseError(
                1, "the file is not UTF-8 or ASCII; decompress it, or save it as UTF-8"
            )
        return _build_world(ParsedFile(TokenStream(text)))
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from None


def _build_world(parsed: ParsedFile) -> World:
    action_count, state_count, _ = parsed.tables["T"].shape
    row_count = action_count * state_count
    cells = parsed.tables["T"].find_written_cells()
    action, state, next_state = cells
    rows = _build_rows(parsed, "T", cells, action * state_count + state, next_state, row_count)
    _check_row_sums(parsed, "T", rows, *np.divmod(np.arange(row_count), state_count))
    discount = parsed.discount if parsed.discount < 1 else DEFAULT_DISCOUNT  # else it may diverge
    names = parsed.names
    return World.stochastic(
        [rows.matrix[first : first + state_count] for first in range(0, row_count, state_count)],
        partial(_build_emissions, parsed),
        make_default_questions(names["observations"], names["actions"], discount),
        lambda *cells: parsed.reward_sign * parsed.tables["R"].get_values(*cells)[0] + 0.0,
        parsed.start,
        state_names=list(map(str, names["states"])),
        text=partial(_render_text, names["states"]),
        steps=200_000,
    )


def _render_text(state_names: Any, state: int) -> str:
    return f"state {state_names[state]}\n"


def _build_emissions(
    parsed: ParsedFile, action: Indices, state: Indices, next_state: Indices
) -> Any:
    """Return the probability of each symbol after each transition, as a sparse matrix."""
    action_count, state_count, _, symbol_count = parsed.tables["O"].shape
    if parsed.observes_previous_state:
        check_outcome_count(len(action) * symbol_count)
        transition, symbol = np.divmod(np.arange(len(action) * symbol_count), symbol_count)
        cells: Any = action[transition], state[transition], next_state[transition], symbol
        rows = _build_rows(parsed, "O", cells, transition, symbol, len(action))
        _check_row_sums(parsed, "O", rows, action, next_state)
        return rows.matrix
    cells = parsed.tables["O"].find_written_cells(ignored_axis=1)
    cell_rows = cells[0] * state_count + cells[2]
    rows = _build_rows(parsed, "O", cells, cell_rows, cells[3], action_count * state_count)
    reachable = action * state_count + next_state
    checked = np.union1d(reachable, rows.matrix.nonzero()[0])  # an unreachable row may be empty
    checked_rows = _Rows(rows.matrix[checked], rows.positions[checked])
    _check_row_sums(parsed, "O", checked_rows, *np.divmod(checked, state_count))
    check_outcome_count(np.diff(rows.matrix.indptr)[reachable].sum())
    return rows.matrix[reachable]


def _build_rows(
    parsed: ParsedFile, keyword: str, cells: Any, rows: Indices, columns: Indices, row_count: int
) -> _Rows:
    """Put the values of a table's ``cells`` at ``rows`` and ``columns`` of a sparse matrix."""
    from scipy.sparse import csr_array

    table = parsed.tables[keyword]
    values, cell_positions = table.get_values(*cells)
    row_positions = np.zeros(row_count, np.intp)
    np.maximum.at(row_positions, rows, cell_positions)
    matrix = csr_array((values, (rows, columns)), shape=(row_count, table.shape[-1]))
    matrix.eliminate_zeros()
    return _Rows(matrix, row_positions)


def _check_row_sums(
    parsed: ParsedFile, keyword: str, rows: _Rows, action: Indices, state: Indices
) -> None:
    sums = rows.matrix.sum(axis=1)
    for row in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE):
        action_name = parsed.names["actions"][action[row]]
        entry = f"'{keyword}: {action_name} : {parsed.names['states'][state[row]]}'"
        if not rows.positions[row]:
            raise parsed.tokens.make_error(f"the file ends, and has no probabilities for {entry}")
        cause = f"the probabilities of {entry} sum to {sums[row]:g}, not 1"
        raise parsed.tokens.make_error(cause, rows.positions[row])
