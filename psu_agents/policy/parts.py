"""The parts that a policy gets of streams that have just stepped."""

import numpy as np
from numpy.typing import NDArray

from psu_agents.sequence_runner import SequenceRunner


def read_parts(streams: SequenceRunner) -> dict[str, NDArray[np.float32]]:
    """Return the flattened observation, the state and the predictions, with a row per stream."""
    raw = streams.last_transitions[:, streams.rows.observed]
    return {
        "observation": streams.rows.observations.flatten_rows(raw),
        "state": streams.state,
        "predictions": streams.last_predictions.astype(np.float32),
    }
