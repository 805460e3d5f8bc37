"""Describes a named slice of ``agent.state``, and how a policy normalizes it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Normalization:
    """An entry x becomes gain * (x - mean) / sqrt(floor² + variance).

    Attributes:
        relative_floor: if above 0, the floor is this fraction of the entry's RMS, so that the
            entry's units do not matter.
        continuous_gain: if set, the gain goes geometrically to this one with the fraction of the
            observation's entries that are continuous.
    """

    gain: float = 1.0
    floor: float = 1.0
    relative_floor: float = 0.0
    continuous_gain: float | None = None

    def interpolate_gain(self, continuous_fraction: float) -> float:
        if self.continuous_gain is None:
            return self.gain
        return self.gain * (self.continuous_gain / self.gain) ** continuous_fraction

    def compute_factor(
        self,
        mean: NDArray[np.float64],
        mean_square: NDArray[np.float64],
        continuous_fraction: float = 0.0,
    ) -> NDArray[np.float64]:
        relative_floor = self.relative_floor * np.sqrt(mean_square)
        floor = np.where(relative_floor > 0, relative_floor, self.floor)
        gain = self.interpolate_gain(continuous_fraction)
        return gain / np.sqrt(floor**2 + np.maximum(mean_square - mean**2, 0))


LEARNED_FEATURES = Normalization(gain=0.6, continuous_gain=0.03)
"""For a network's activations. Those that are learned from continuous entries drift as the policy
changes where it goes."""


@dataclass(frozen=True, eq=False)
class StatePart:
    """One entry of ``agent.state_slices``.

    Attributes:
        normalization: ``None`` leaves the part as it is.
        source_entries: for each of its entries, the entry of the observation that it describes.
        continuous_normalization: replaces ``normalization`` where that entry of the observation
            has had more than two values.
        noise_entries: for each of its entries, the entry of the observation whose noise level
            multiplies its gain, or -1 for the mean level of all.
    """

    name: str
    size: int
    normalization: Normalization | None = LEARNED_FEATURES
    source_entries: NDArray[np.intp] | None = None
    continuous_normalization: Normalization = LEARNED_FEATURES
    noise_entries: NDArray[np.intp] | None = None
