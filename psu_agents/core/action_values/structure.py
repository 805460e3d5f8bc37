"""The structure that the action-value network finds in an environment's spaces."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

MAX_ENUMERATED_ACTIONS = 1024
"""A ``MultiDiscrete`` space with more joint actions has an additive value for each component."""

MAX_INPUTS = 128
"""The entries of a wider observation are summed into this many inputs (feature hashing)."""

_MAX_GRID_DIMENSIONS = 3
_MAX_CELL_SIZE = 32

type Indices = NDArray[np.intp]


class ActionStructure(NamedTuple):
    """An action's code has ``size`` entries: one-hot if it is enumerated, or else the encoder's.

    Attributes:
        strides: of each component in the index of an enumerated action; empty otherwise.
        neighbors: ``[action, offset]``, the actions next to it on the grid, or -1 past an edge.
        neighbor_rings: for each offset, 0 if it is along an axis and 1 if it is diagonal.
    """

    size: int
    strides: Indices
    neighbors: Indices
    neighbor_rings: Indices

    @property
    def is_enumerated(self) -> bool:
        return len(self.strides) > 0


class InputStructure(NamedTuple):
    """How the observation's entries become ``size`` inputs.

    A *board* is a leaf of the observation with ``cell_size`` entries for each action. The first
    ``cell_size`` inputs are then the largest increase of that entry in any cell.

    Attributes:
        targets: the input to which each entry is added, or -1.
        signs: its factor there.
    """

    size: int
    targets: Indices
    signs: NDArray[np.float32]
    board_start: int
    cell_size: int

    @property
    def source_entries(self) -> Indices:
        """For each input, one entry of the observation that it comes from."""
        entries = self.board_start + np.arange(self.size)
        is_used = self.targets >= 0
        entries[self.targets[is_used]] = np.flatnonzero(is_used)
        return entries


def find_action_structure(space: spaces.Space, code_size: int) -> ActionStructure:
    """``code_size`` is the number of entries that the encoder gives an action."""
    shape: tuple[int, ...] = ()
    if isinstance(space, spaces.Discrete):
        shape = (int(space.n),)
    elif isinstance(space, spaces.MultiDiscrete):
        shape = tuple(space.nvec.ravel().tolist())
        shape = shape if prod(shape) <= MAX_ENUMERATED_ACTIONS else ()
    count = prod(shape) if shape else code_size
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.intp)
    if not isinstance(space, spaces.MultiDiscrete) or not 0 < len(shape) <= _MAX_GRID_DIMENSIONS:
        return ActionStructure(count, strides, np.zeros((count, 0), np.intp), strides[:0])
    offsets = np.array(list(product((-1, 0, 1), repeat=len(shape))))
    offsets = offsets[np.isin(abs(offsets).sum(1), (1, 2))]
    cells = np.array(list(np.ndindex(*shape)))[:, None] + offsets
    is_inside = ((cells >= 0) & (cells < shape)).all(-1)
    neighbors = np.where(is_inside, cells @ strides, -1)
    return ActionStructure(count, strides, neighbors, abs(offsets).sum(1) - 1)


def find_input_structure(leaf_sizes: list[int], actions: ActionStructure) -> InputStructure:
    """``leaf_sizes`` has the number of entries in each leaf of the observation.

    The board is the largest leaf whose size is a small multiple of the number of actions. That does
    not depend on whether its categories are declared as such.
    """
    board_start = cell_size = 0
    for index, size in enumerate(leaf_sizes if actions.is_enumerated and actions.size > 1 else ()):
        quotient, remainder = divmod(size, actions.size)
        if not remainder and cell_size < quotient <= _MAX_CELL_SIZE:
            board_start = sum(leaf_sizes[:index])
            cell_size = quotient
    entry_count = sum(leaf_sizes)
    is_used = np.ones(entry_count, bool)
    if entry_count > MAX_INPUTS:
        is_used[board_start : board_start + cell_size * actions.size] = False
    used_count = int(is_used.sum())
    rounds, buckets = np.divmod(np.arange(used_count), MAX_INPUTS)
    targets = np.full(entry_count, -1, np.intp)
    signs = np.zeros(entry_count, np.float32)
    targets[is_used] = cell_size + buckets
    signs[is_used] = (-1.0) ** rounds / max(-(-used_count // MAX_INPUTS), 1) ** 0.5
    size = cell_size + min(used_count, MAX_INPUTS)
    return InputStructure(size, targets, signs, board_start, cell_size)
