"""The network that ``export_network`` returns, with the statistics that it was trained under."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from psu_agents.autograd.action_values.network import ActionValueNetwork
from psu_agents.autograd.network import Network
from psu_agents.core.architecture import Architecture
from psu_agents.core.layers import Weights
from psu_agents.core.moments import Moments, unstandardize
from psu_agents.core.saved_state import State
from psu_agents.core.target_normalizer import TargetNormalizer


class ExportedNetwork(Network):
    """Its ``state_dict`` holds the statistics as ``scales.NAME``, for ``load_weights``.

    With autoregressive baselines, a state starts with the latest input, which they depend on.

    Args:
        cumulants: from ``describe_cumulants``.
        action_values: it has a state of its own, and ``forward`` does not call it.
    """

    def __init__(
        self,
        architecture: Architecture,
        normalizer: TargetNormalizer,
        weights: Weights,
        buffers: State,
        cumulants: State,
        action_values: ActionValueNetwork | None,
    ) -> None:
        super().__init__(architecture, normalizer.heads, seed=0)
        self.set_weights(weights)
        self._normalizer = normalizer
        self.action_values = action_values
        self._input_size = (
            architecture.input_size if normalizer.heads.is_autoregressive.any() else 0
        )
        self.scales = _OptionalBuffers()
        self.cumulants = torch.nn.Module()
        for name, values in buffers.items():
            self.scales.register_buffer(name, torch.tensor(values))
        for name, values in cumulants.items():
            self.cumulants.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("width", torch.tensor(normalizer.heads.width), persistent=False)

    def initial_state(self, batch: int = 1) -> Tensor:
        return pad(super().initial_state(batch), (self._input_size, 0))

    def forward(
        self, state: Tensor, x: Tensor, action_index: int | Tensor = 0
    ) -> tuple[Tensor, Tensor]:
        state, logits = super().forward(state[:, self._input_size :], x, action_index)
        return torch.cat([x[:, : self._input_size], state], dim=-1), logits

    def compute_features(self, state: Tensor) -> Tensor:
        return super().compute_features(state[:, self._input_size :])

    def predictions(self, state: Tensor) -> Tensor:
        """The outputs in the user's units, in float64 on the CPU and without a gradient."""
        normalizer: Any = copy.copy(self._normalizer)  # its equations also take tensors
        normalizer.heads = normalizer.heads._replace(is_linear=self.is_linear, width=self.width)
        buffers = dict(self.scales.named_buffers())
        normalizer.scales = torch.cat([buffers["heads"], buffers["autoregression"]])
        outputs = self.outputs(state).double()
        cumulants = torch.zeros_like(outputs)
        if self._input_size:
            cumulants = self._decode_cumulants(state[:, : self._input_size], buffers["inputs"])
        return normalizer.predict(cumulants, outputs).detach().cpu()

    def get_weights(self) -> Weights:
        weights = super().get_weights()
        others = ("scales.", "action_values.")
        return {name: values for name, values in weights.items() if not name.startswith(others)}

    def _decode_cumulants(self, inputs: Tensor, moments: Tensor) -> Tensor:
        table = dict(self.cumulants.named_buffers())
        entries = inputs[:, -len(table["columns"]) :].double()
        by_entry = Moments(*moments[:, table["columns"]])
        entries = torch.where(by_entry.sample_count > 0, unstandardize(by_entry, entries), entries)
        terms = entries[:, table["entries"]] * table["weights"]
        constants = table["constants"].expand(terms.shape[0], -1)
        return constants.scatter_add(1, table["questions"].expand_as(terms), terms)


class _OptionalBuffers(torch.nn.Module):
    """Loading leaves the buffers that a ``state_dict`` lacks, and ignores those that it adds."""

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        current = {prefix + name: values for name, values in self.named_buffers()}
        loaded = {key: state_dict.get(key, values) for key, values in current.items()}
        super()._load_from_state_dict(loaded, prefix, *rest)
