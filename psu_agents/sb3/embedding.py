"""Gives the memory a small version of an image, or of any other wide observation.

Saved policies hold an ``ObservationEmbedding``, so these classes are part of their format.
"""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from torch import Tensor, nn

MAX_DIRECT_ENTRIES = 1024
"""A leaf of the observation with more entries is embedded."""

_EMBEDDING_SIZE = 32
_POOLED_SIDE = 8

type Leaves[T] = dict[str, T]
"""The arrays of an observation by name. One that is no ``Dict`` or ``Tuple`` has the name ""."""


def split_leaves(space: spaces.Space, value: Any) -> Leaves[Any]:
    """``value`` is an observation in ``space``, a batch of them, or ``space`` itself."""
    if isinstance(space, spaces.Dict):
        return {key: value[key] for key in space.spaces}
    if isinstance(space, spaces.Tuple):
        return {str(index): value[index] for index in range(len(space))}
    return {"": value}


def join_leaves(leaves: Leaves[Any]) -> Any:
    """Return an observation as stable-baselines3 takes it: a ``Tuple`` becomes a dictionary."""
    return leaves[""] if list(leaves) == [""] else leaves


def join_spaces(leaves: Leaves[spaces.Space]) -> spaces.Space:
    joined = join_leaves(leaves)
    return spaces.Dict(list(joined.items())) if isinstance(joined, dict) else joined


class RandomProjection(nn.Module):
    """A fixed Gaussian projection (Johnson and Lindenstrauss, 1984).

    An image is first averaged down to about 8 × 8 pixels, which removes most of its noise.
    """

    matrix: Tensor

    def __init__(self, space: spaces.Space, generator: np.random.Generator) -> None:
        super().__init__()
        self.space = space
        self.pooling = nn.Sequential()
        if is_image_space(space):  # stable-baselines3 has put the channels first
            window = tuple(max(side // _POOLED_SIDE, 1) for side in space.shape[1:])  # type: ignore[index]
            self.pooling.append(nn.AvgPool2d(window, ceil_mode=True))  # type: ignore[arg-type]
        size = self._flatten_values(torch.zeros(1, *space.shape)).shape[1]  # type: ignore[misc]
        matrix = generator.standard_normal((size, _EMBEDDING_SIZE), np.float32) / size**0.5
        self.register_buffer("matrix", torch.tensor(matrix))

    def forward(self, values: Tensor) -> Tensor:
        return self._flatten_values(values) @ self.matrix

    def _flatten_values(self, values: Tensor) -> Tensor:
        return self.pooling(preprocess_obs(values, self.space)).flatten(1)


class ObservationEmbedding(nn.Module):
    """Maps a batch of leaves to those of ``memory_space``, the predictor's observation space.

    Args:
        encoder: replaces the projections. It gets the whole observation, preprocessed as for a
            features extractor, and returns ``[batch, features]``. A frozen copy is kept.
    """

    def __init__(self, space: spaces.Space, encoder: Any, seed: int | None) -> None:
        super().__init__()
        self.space = space
        self.leaf_spaces = split_leaves(space, space)
        if isinstance(encoder, nn.Module):
            encoder = copy.deepcopy(encoder).cpu().eval().requires_grad_(False)
        elif encoder is not None and (isinstance(encoder, type) or not callable(encoder)):
            raise TypeError(f"encoder must be a torch module or a function, not {encoder!r}")
        self.encoder = encoder
        generator = np.random.default_rng(seed)
        self.wide_names = [
            name
            for name, leaf in self.leaf_spaces.items()
            if encoder is None and spaces.flatdim(leaf) > MAX_DIRECT_ENTRIES
        ]
        wide_spaces = [self.leaf_spaces[name] for name in self.wide_names]
        self.projections = nn.ModuleList(RandomProjection(leaf, generator) for leaf in wide_spaces)
        self.is_identity = encoder is None and not self.wide_names
        self.memory_space = space if self.is_identity else self._find_memory_space()

    def forward(self, leaves: Leaves[Tensor]) -> Leaves[Tensor]:
        if self.encoder is not None:
            inputs = preprocess_obs(join_leaves(leaves), join_spaces(self.leaf_spaces))
            return {"": self.encoder(inputs)}
        pairs = zip(self.wide_names, self.projections, strict=True)
        return leaves | {name: project(leaves[name]) for name, project in pairs}

    def convert_observations(self, observations: Any) -> Any:
        """Map a batch of arrays in ``space`` to one in ``memory_space``."""
        if self.is_identity:
            return observations
        leaves = split_leaves(self.space, observations)
        with torch.no_grad():
            embedded = self({name: torch.tensor(values) for name, values in leaves.items()})
        return join_leaves({name: values.numpy() for name, values in embedded.items()})

    def _find_memory_space(self) -> spaces.Space:
        def create_box(size: int) -> spaces.Box:
            return spaces.Box(-np.inf, np.inf, (size,), np.float32)

        if self.encoder is None:
            boxes = {name: create_box(_EMBEDDING_SIZE) for name in self.wide_names}
            return join_spaces(self.leaf_spaces | boxes)
        leaves = {name: torch.zeros(2, *leaf.shape) for name, leaf in self.leaf_spaces.items()}
        if np.ndim(output := self(leaves)[""]) != 2 or not isinstance(output, Tensor):
            raise ValueError(
                "encoder must return a tensor of shape [batch, features], but for a batch of 2 it "
                f"returned a {type(output).__name__} of shape {tuple(np.shape(output))}"
            )
        return create_box(output.shape[1])
