"""How a policy scales the observation, the state and the predictions.

Saved policies hold an ``OnlineScaling``, so its path and its attributes are part of their format.
"""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.agent import Agent
from psu_agents.core.state_parts import Normalization

PARTS = ("observation", "state", "predictions")

MEAN, MEAN_SQUARE, MINIMUM, MAXIMUM = range(4)
"""The rows of a part's statistics."""

_LIMIT = 3.0
_OBSERVATION_LIMIT = 10.0

_PREDICTIONS = Normalization(gain=1.0, continuous_gain=0.3)


class AffineMap(NamedTuple):
    """x becomes (x - mean) * factor, clipped to ±limit. Each is a number or one for each entry."""

    mean: Any = 0.0
    factor: Any = 1.0
    limit: Any = np.inf


class Scaling:
    """The identity.

    Attributes:
        sizes: of each part.
        maps: for each part. A change replaces the dictionary.
    """

    def __init__(self, agent: Agent) -> None:
        sizes = spaces.flatdim(agent.observation_space), len(agent.state), len(agent.questions)
        self.sizes = dict(zip(PARTS, sizes, strict=True))
        self.maps = dict.fromkeys(PARTS, AffineMap())

    def transform_features(self, scaled: Any, unscaled: Any, slices: dict[str, slice]) -> Any:
        """Return the policy's input from two tensors, in which ``slices`` locates the parts."""
        return scaled


class FrozenScaling(Scaling):
    """For a predictor that was trained first, whose predictions have known statistics."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        mean, std = agent.prediction_scale()
        self.maps["predictions"] = AffineMap(mean, 1 / std)
        self._readout = agent.state_slices.get("readout")

    def transform_features(self, scaled: Any, unscaled: Any, slices: dict[str, slice]) -> Any:
        """z / sqrt(1 + mean z²) on the readout z. A converged readout would saturate a policy."""
        if self._readout is None or "state" not in slices:
            return scaled
        start = slices["state"].start
        entries = slice(start + self._readout.start, start + self._readout.stop)
        normalized = scaled.clone()
        readout = scaled[..., entries]
        normalized[..., entries] = readout * (1 + readout.square().mean(-1, keepdim=True)).rsqrt()
        return normalized


class OnlineScaling(Scaling):
    """Scales each entry by its own values so far, whatever its space declares.

    Every entry is centered. The means would act as hundreds of biases, by which a policy becomes
    deterministic in all states at once.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.sample_count = 0
        self.statistics = {part: np.zeros((4, self.sizes[part])) for part in PARTS[:2]}
        self.update_maps(agent)

    def add_samples(self, features: dict[str, NDArray[Any]]) -> None:
        """Add a batch of observations and states. Every batch has the same weight."""
        self.sample_count += 1
        for part, table in self.statistics.items():
            values = features[part].astype(np.float64)
            moments = [values.mean(0), np.square(values).mean(0)]
            table[:MINIMUM] += (moments - table[:MINIMUM]) / self.sample_count
            if self.sample_count == 1:
                table[MINIMUM:] = values[0]
            np.minimum(table[MINIMUM], values.min(0), out=table[MINIMUM])
            np.maximum(table[MAXIMUM], values.max(0), out=table[MAXIMUM])

    def update_maps(self, agent: Agent) -> None:
        """An entry of the observation with two values gets the range 1, and any other a z-score."""
        mean, mean_square, low, high = self.statistics["observation"]
        variance = np.maximum(mean_square - mean**2, 0)
        is_continuous = variance < 0.999 * (mean - low) * (high - mean)  # equal for two values
        divisor = np.where(is_continuous, np.sqrt(variance), high - low)
        prediction_mean, prediction_std = agent.prediction_scale()
        gain = _PREDICTIONS.interpolate_gain(float(is_continuous.mean()))
        self.maps = {
            "observation": AffineMap(
                mean.copy(), 1 / np.where(divisor, divisor, 1), _OBSERVATION_LIMIT
            ),
            "state": self._compute_state_map(agent, is_continuous, variance),
            "predictions": AffineMap(prediction_mean, gain / prediction_std, gain * _LIMIT),
        }

    def _compute_state_map(
        self, agent: Agent, is_continuous: NDArray[np.bool_], variance: NDArray[np.float64]
    ) -> AffineMap:
        layout = agent.predictor.state_layout
        moments = self.statistics["state"][:MINIMUM]
        mean = np.zeros(moments.shape[1])
        factor = np.ones(moments.shape[1])
        fraction = float(is_continuous.mean())
        for part in layout.parts:
            entries = layout.slices[part.name]
            part_moments = moments[MEAN, entries], moments[MEAN_SQUARE, entries]
            if part.normalization is not None:
                mean[entries] = moments[MEAN, entries]
                factor[entries] = part.normalization.compute_factor(*part_moments, fraction)
            if part.source_entries is not None:
                continuous = part.continuous_normalization.compute_factor(*part_moments)
                np.copyto(factor[entries], continuous, where=is_continuous[part.source_entries])
            if part.noise_entries is not None:
                levels = is_continuous * self._estimate_noise_levels(agent, variance)
                factor[entries] *= np.append(levels, levels.mean())[part.noise_entries]
        return AffineMap(mean, factor, _LIMIT)

    def _estimate_noise_levels(self, agent: Agent, variance: NDArray[np.float64]) -> NDArray[Any]:
        """Each entry's RMS delta over its standard deviation, up to 1. A smooth entry's is near 0,
        and its averages would only repeat it. Without deltas, every level is 1."""
        layout = agent.predictor.state_layout
        ratios = np.ones(len(variance))
        if deltas := layout.slices.get("observation_deltas"):
            delta_square = self.statistics["state"][MEAN_SQUARE, deltas]
            entry_variance = variance[layout.box_entries]
            ratios[layout.box_entries] = delta_square / np.where(entry_variance, entry_variance, 1)
        return np.sqrt(np.minimum(ratios, 1))
