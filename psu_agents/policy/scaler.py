"""Applies a ``Scaling`` to tensors, for every wrapper and policy."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from psu_agents.policy.scaling import AffineMap, Scaling


class FeatureScaler(nn.Module):
    """Takes ``parts``, concatenated. It follows the changes of ``scaling``.

    Attributes:
        slices: of each part in the input.
    """

    mean: Tensor
    factor: Tensor
    limit: Tensor

    def __init__(self, scaling: Scaling, parts: Sequence[str]) -> None:
        super().__init__()
        self._scaling = scaling
        self._parts = parts
        stops = list(accumulate(scaling.sizes[part] for part in parts))
        bounds = zip(parts, pairwise([0, *stops]), strict=True)
        self.slices = {part: slice(start, stop) for part, (start, stop) in bounds}
        for name in AffineMap._fields:
            self.register_buffer(name, torch.zeros(0), persistent=False)
        self._load_maps()
        self.output_size: int = self(torch.zeros(1, stops[-1])).shape[1]

    def forward(self, features: Tensor) -> Tensor:
        if self._maps is not self._scaling.maps:
            self._load_maps()
        scaled = (features - self.mean).mul_(self.factor).clamp_(-self.limit, self.limit)
        return self._scaling.transform_features(scaled, features, self.slices)

    def _load_maps(self) -> None:
        self._maps, sizes = self._scaling.maps, self._scaling.sizes
        for index, name in enumerate(AffineMap._fields):
            values = [np.full(sizes[part], self._maps[part][index]) for part in self._parts]
            setattr(self, name, self.mean.new_tensor(np.concatenate(values)))
