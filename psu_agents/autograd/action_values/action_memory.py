"""A row of memory for each action, and the layers that all rows share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu

from psu_agents.autograd.action_values.layers import Fields, apply_affine
from psu_agents.core.action_values.spec import NEIGHBOR_GAIN, RECENCY_DECAYS, ActionValueSpec


def advance_rows(old: Fields, inputs: Tensor, is_taken: Tensor) -> Fields:
    """Record ``inputs`` as the outcome of the action that the one-hot ``is_taken`` selects."""
    visits = old["visits"] + is_taken
    taken = is_taken[..., None]
    outcome = inputs[:, None]
    rate = taken / visits[..., None].clamp(min=1)
    return {
        "visits": visits,
        "recencies": torch.maximum(old["recencies"] * inputs.new_tensor(RECENCY_DECAYS), taken),
        "mean_outcomes": old["mean_outcomes"] + rate * (outcome - old["mean_outcomes"]),
        "last_outcomes": torch.where(taken > 0, outcome, old["last_outcomes"]),
    }


class RowReader(nn.Module):
    """Two rounds of message passing over the grid of actions, if there is one."""

    neighbors: Tensor
    ring_weights: Tensor

    def __init__(self, spec: ActionValueSpec) -> None:
        super().__init__()
        self._compared_size = spec.inputs.cell_size if spec.inputs.cell_size > 1 else None
        neighbors = torch.tensor(spec.actions.neighbors % (spec.actions.size + 1))
        rings = torch.tensor(spec.actions.neighbor_rings) == torch.arange(2)[:, None]
        self.register_buffer("neighbors", neighbors, persistent=False)
        self.register_buffer("ring_weights", NEIGHBOR_GAIN * rings, persistent=False)

    def forward(self, weights: nn.Module, state: Fields, hidden: Tensor) -> Tensor:
        """Return ``[batch, action, reward and return]``."""
        context = apply_affine(weights.get_parameter("row_context"), hidden)[:, None]
        rows = self._build_rows(state)
        first = relu(apply_affine(weights.get_parameter("first_row_layer"), rows) + context)
        messages = torch.zeros_like(first)
        if self.neighbors.numel():
            messages = NEIGHBOR_GAIN * self._sum_rings(first).sum(-2)
        both = torch.cat([first, messages], dim=-1)
        second = relu(apply_affine(weights.get_parameter("second_row_layer"), both))
        return apply_affine(weights.get_parameter("row_heads"), first + second)

    def _build_rows(self, state: Fields) -> Tensor:
        visits = state["visits"][..., None]
        last = state["last_outcomes"]
        was_taken = visits.clamp(max=1)
        products = last * state["inputs"][:, None]
        similarity = products[..., : self._compared_size].sum(-1, keepdim=True)
        parts = [was_taken, (1 + visits).rsqrt(), state["recencies"], similarity]
        parts += [state["mean_outcomes"], last]
        if state["board"].shape[-1]:
            parts.append(state["board"])
        if self.neighbors.numel():
            shared = torch.cat([torch.ones_like(visits), was_taken, state["mean_outcomes"]], dim=-1)
            parts.append(self._sum_rings(shared).flatten(-2))
        return torch.cat(parts, dim=-1)

    def _sum_rings(self, values: Tensor) -> Tensor:
        """``[batch, action, entry]`` to ``[batch, action, ring, entry]``."""
        return self.ring_weights @ pad(values, (0, 0, 0, 1))[:, self.neighbors]
