"""A buffer for the last rows of arrays that arrive in chunks."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray


class TailBuffer:
    """Holds references to the chunks with the last ``max_rows`` rows, and copies only on a read."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._row_count = 0
        self._chunks: deque[tuple[NDArray[Any], ...]] = deque()

    def append_rows(self, *arrays: NDArray[Any]) -> None:
        """Append one chunk, whose ``arrays`` have equal numbers of rows."""
        self._chunks.append(arrays)
        self._row_count += len(arrays[0])
        while self._row_count - len(self._chunks[0][0]) >= self._max_rows:
            self._row_count -= len(self._chunks.popleft()[0])

    def get_arrays(self) -> list[NDArray[Any]]:
        """Return the last ``max_rows`` rows of each array."""
        tail = slice(-self._max_rows, None)
        return [
            np.concatenate([part[tail] for part in parts])[tail]
            for parts in zip(*self._chunks, strict=True)
        ]
