"""Describes the questions' cumulants as a function of the observation's entries."""

import numpy as np

from psu_agents.core.saved_state import State
from psu_agents.inputs.encoder import Encoder


def describe_cumulants(encoder: Encoder) -> State:
    """Return a sparse matrix in coordinate form, the constant terms, and each entry's raw column.

    It is exact for cumulants that depend on the observation alone.
    """
    rows = encoder.rows
    question_count = len(encoder.evaluator.questions)
    starts, targets, weights = encoder.evaluator.links
    entries = np.repeat(np.arange(len(starts) - 1), np.diff(starts)) - rows.actions.entry_count
    entry_count = rows.observations.entry_count
    is_cumulant = targets < question_count
    is_observed = is_cumulant & (entries >= 0) & (entries < entry_count)
    is_constant = is_cumulant & (entries == entry_count + 1)  # after the reward
    return {
        "entries": entries[is_observed],
        "questions": targets[is_observed],
        "weights": weights[is_observed],
        "constants": np.bincount(targets[is_constant], weights[is_constant], question_count) + 0.0,
        "columns": rows.observed.start + rows.observations.entry_sources[0],
    }
