"""A faster, equivalent policy for RecurrentPPO. Timings use the stock policy instead."""

from typing import Any

import torch
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy


class FusedLstmPolicy(RecurrentActorCriticPolicy):
    """Runs each sequence through the LSTM in one call.

    sb3-contrib steps its LSTM in Python whenever a batch contains the start of an episode. Its
    buffer splits sequences at those starts, so it suffices to zero their initial states.
    """

    def _process_sequence(self, features: Any, states: Any, starts: Any, lstm: Any) -> Any:
        starts = starts.reshape(states[0].shape[1], -1)
        assert not starts[:, 1:].any()
        initial_states: Any = tuple((1 - starts[None, :, :1]) * state for state in states)
        with torch.backends.mkldnn.flags(enabled=starts.shape[1] > 1, allow_tf32=None):
            return super()._process_sequence(features, initial_states, 0 * starts, lstm)
