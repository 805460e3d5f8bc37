"""A predictor's step count, and the running statistics of its predictions."""

import numpy as np

from psu_agents.core.heads import Floats, Heads
from psu_agents.core.saved_state import State
from psu_agents.kernels.prediction_stats import (
    MEAN,
    SAMPLE_COUNT,
    STEP_COUNT,
    VARIANCE,
    PredictionStats,
)


class PredictionMonitor:
    """``saved_arrays`` is its state, under the keys of the file format."""

    def __init__(self, heads: Heads) -> None:
        self.heads = heads
        counts = np.zeros(2, np.int64)
        moments = np.zeros((2, len(heads.is_linear)))
        self.stats = PredictionStats(counts, moments, min_rate=0.0, divergence_check=None)
        self.saved_arrays: State = {"counts": counts, "usual": moments}

    @property
    def step_count(self) -> int:
        return int(self.stats.counts[STEP_COUNT])

    def compute_prediction_scale(self, scales: Floats) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of each prediction."""
        heads = self.heads
        moments = self.stats.moments
        if not self.stats.counts[SAMPLE_COUNT]:
            return heads.low + heads.width / 2, np.where(heads.is_linear, 1, heads.width / 2)
        std = np.maximum(np.sqrt(moments[VARIANCE]), self.compute_min_std(scales))
        return moments[MEAN].copy(), np.where(std > 0, std, 1)

    def compute_min_std(self, scales: Floats) -> Floats:
        """A floor, so that standardizing does not magnify a nearly constant prediction."""
        return 0.1 * self.heads.compute_std(scales)
