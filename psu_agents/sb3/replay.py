"""Compact storage for the observations of any replay buffer of stable-baselines3.

Saved replay buffers name these classes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.sb3.memory import FEATURES


class RoundedArray:
    """``[position, environment, entry]``, with all but the first entries rounded to bfloat16.

    That has the range of float32, and three significant digits.
    """

    def __init__(self, shape: tuple[int, ...], exact_count: int) -> None:
        self.shape = shape
        self.dtype = np.dtype(np.float32)
        self.exact = np.zeros((*shape[:2], exact_count), np.float32)
        self.rounded = np.zeros((*shape[:2], shape[2] - exact_count), np.uint16)

    @property
    def nbytes(self) -> int:
        return self.exact.nbytes + self.rounded.nbytes

    def __setitem__(self, position: int, values: NDArray[np.float32]) -> None:
        self.exact[position], rest = np.split(values, [self.exact.shape[2]], axis=-1)
        self.rounded[position] = (rest.view(np.uint32) + 0x8000) >> 16

    def __getitem__(self, index: Any) -> NDArray[np.float32]:
        rest = (self.rounded[index].astype(np.uint32) << 16).view(np.float32)
        return np.concatenate([self.exact[index], rest], axis=-1)


class NextObservations:
    """Stores a next observation only if it is not the observation at the following position."""

    def __init__(self, observations: Any) -> None:
        self.observations = observations
        self.shape = observations.shape
        self.is_stored = np.zeros(self.shape[:2], bool)
        self.stored: dict[tuple[int, int], NDArray[Any]] = {}

    @property
    def nbytes(self) -> int:
        return self.is_stored.nbytes + sum(values.nbytes for values in self.stored.values())

    def __setitem__(self, position: int, values: NDArray[Any]) -> None:
        """The buffer has just written the observations at ``position``."""
        previous = (position - 1) % self.shape[0]
        current = self.observations[position]
        for env in np.flatnonzero(self.is_stored[previous]).tolist():
            if np.array_equal(self.stored[previous, env], current[env]):
                del self.stored[previous, env]
                self.is_stored[previous, env] = False
        self.is_stored[position] = True
        for env, row in enumerate(self._round_values(values)):
            self.stored[position, env] = row.copy()

    def __getitem__(self, index: Any) -> NDArray[Any]:
        """``index`` starts with an array of positions and one of environments."""
        positions, envs = index[:2]
        values = self.observations[(positions + 1) % self.shape[0], envs]
        for row in np.flatnonzero(self.is_stored[positions, envs]):
            values[row] = self.stored[int(positions[row]), int(envs[row])]
        return values

    def _round_values(self, values: NDArray[Any]) -> NDArray[Any]:
        if not isinstance(self.observations, RoundedArray):
            return values
        rounded = RoundedArray((1, *self.shape[1:]), self.observations.exact.shape[2])
        rounded[0] = values
        return rounded[0]


def compact_buffer(buffer: Any, exact_count: int) -> None:
    """Replace the arrays of an empty buffer. Only the first ``exact_count`` features are exact."""
    if isinstance(buffer.observations, dict):
        arrays = buffer.observations
        arrays[FEATURES] = RoundedArray(arrays[FEATURES].shape, exact_count)
        buffer.next_observations = {key: NextObservations(array) for key, array in arrays.items()}
    else:
        buffer.observations = RoundedArray(buffer.observations.shape, exact_count)
        if not buffer.optimize_memory_usage:
            buffer.next_observations = NextObservations(buffer.observations)
