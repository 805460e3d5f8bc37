"""The exact distribution of a world's state, given the actions and observations since a reset."""

from typing import Any

import numpy as np

from ringcompass_envs.outcomes import Floats, Outcomes

# Within both limits, a dense product is faster than a sparse one.
_MAX_DENSE_STATES = 150
_MAX_DENSE_ENTRIES = 2**22


class BayesFilter:
    """b'(s') ∝ Σ_s p(s', symbol | s, action) b(s) (Kaelbling, Littman and Cassandra, 1998).

    It keeps one matrix for each update key: an action, a symbol, and whether the episode
    terminates. The reward is not part of the key, since agents do not observe it.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        action_symbols = outcomes.action * outcomes.symbol_count + outcomes.symbol
        codes = action_symbols * 2 + outcomes.terminal[outcomes.next_state]
        unique_codes, self._update_keys = np.unique(codes, return_inverse=True)
        self._outcomes_by_key = self._update_keys.argsort(kind="stable")
        self._key_offsets = np.append(0, np.bincount(self._update_keys).cumsum())
        self._matrices: list[Any] = [None] * len(unique_codes)

    def compute_initial_belief(self, state: int, is_known: bool) -> Floats:
        """Return the belief after a reset to ``state``; one-hot if the state ``is_known``."""
        outcomes = self._outcomes
        if is_known:
            return 1.0 * (np.arange(outcomes.state_count) == state)
        weights = outcomes.start * (outcomes.first_symbols == outcomes.first_symbols[state])
        return weights / weights.sum()

    def update_belief(self, belief: Floats, outcome: int) -> Floats:
        """Return the posterior, which depends on ``outcome`` only through its update key."""
        key = self._update_keys.item(outcome)
        matrix = self._matrices[key]
        if matrix is None:
            matrix = self._matrices[key] = self._build_matrix(key)
        weights = matrix.dot(belief)
        return weights[:-1] / weights[-1, ...]  # dividing by a 0-d array is faster than by a scalar

    def _build_matrix(self, key: int) -> Any:
        """Return ``[next state, state]``, with the column sums as an extra last row."""
        from scipy.sparse import csr_array, vstack

        outcomes = self._outcomes
        state_count = outcomes.state_count
        selected = self._outcomes_by_key[self._key_offsets[key] : self._key_offsets[key + 1]]
        indices = outcomes.next_state[selected], outcomes.state[selected]
        joint = csr_array((outcomes.probability[selected], indices), shape=(state_count,) * 2)
        matrix = vstack([joint, csr_array(joint.sum(axis=0)[None])], "csr")
        entry_count = len(self._matrices) * state_count**2
        is_small = state_count <= _MAX_DENSE_STATES and entry_count <= _MAX_DENSE_ENTRIES
        return matrix.toarray() if is_small else matrix
