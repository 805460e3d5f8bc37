"""The action-value network: one step of its memory, its predictions, and its loss."""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu

from psu_agents.autograd.action_values.action_memory import RowReader, advance_rows
from psu_agents.autograd.action_values.layers import Fields, apply_affine
from psu_agents.autograd.action_values.selective_read import (
    advance_delay_line,
    read_counts,
    read_lags,
)
from psu_agents.core.action_values.spec import (
    CONTEXT_SIZE,
    CONTINUOUS_GAIN,
    COUNT_SCALE,
    DISCOUNT,
    HIDDEN_GAIN,
    RETURN_GAIN,
    RETURN_LOSS_WEIGHT,
    ActionValueSpec,
)
from psu_agents.core.saved_state import State


class ActionValueNetwork(nn.Module):
    """``state = network(state, entries, code, is_first)``, from a state of zeros.

    Args:
        arrays: the weights, and the statistics ``entry_ranges`` and ``input_means``.
    """

    entry_ranges: Tensor
    input_means: Tensor
    input_matrix: Tensor
    lag_prior: Tensor

    def __init__(self, spec: ActionValueSpec, arrays: State) -> None:
        super().__init__()
        self.spec = spec
        for name in spec.weight_shapes:
            self.register_parameter(name, nn.Parameter(torch.tensor(arrays[name])))
        for name in ("entry_ranges", "input_means"):
            self.register_buffer(name, torch.tensor(arrays[name]))
        is_target = torch.tensor(spec.inputs.targets)[:, None] == torch.arange(spec.inputs.size)
        matrix = is_target * torch.tensor(spec.inputs.signs)[:, None]
        self.register_buffer("input_matrix", matrix, persistent=False)
        self.register_buffer("lag_prior", torch.tensor(spec.lag_prior), persistent=False)
        self.row_reader = RowReader(spec)

    def scale_entries(self, values: Tensor, standardized: Tensor) -> Tensor:
        """An entry that has had at most two ``values`` becomes 0 or 1, whatever its units."""
        low, high, is_continuous = self.entry_ranges
        width = high - low
        binary = ((values - low) / torch.where(width > 0, width, 1)).clamp(0, 1) * (width > 0)
        return torch.where(is_continuous > 0, CONTINUOUS_GAIN * standardized, binary.float())

    def forward(self, state: Tensor, entries: Tensor, code: Tensor, is_first: Tensor) -> Tensor:
        """``entries`` is from ``scale_entries``, and ``code`` is that of the preceding action."""
        spec = self.spec
        first = is_first[:, None]
        old = self.split_state(torch.where(first, 0, state))
        new = old | self._advance_inputs(old, entries, first)
        new |= advance_delay_line(old, new["inputs"], self.input_means.float())
        taken_fraction = torch.zeros_like(state[:, :1])
        novelty = torch.zeros_like(code)
        if spec.row_count:
            new |= advance_rows(old, new["inputs"], code * ~first)
            taken_fraction = new["visits"].clamp(max=1).mean(-1, keepdim=True)
            novelty = (1 + new["visits"]).rsqrt()
        context = [taken_fraction, (1 + new["clocks"][:, -1:]).log() / 4, first.float()]
        new["value_summary"] = torch.cat(context, dim=-1)

        values, baseline, hidden = self.compute_values(new)
        totals = values + baseline[:, None]
        pooled = torch.cat([totals.mean(1), totals.amax(1)], dim=-1)
        state_value = self._compute_state_value(hidden, pooled)
        new["value_summary"] = torch.cat([*context, pooled, state_value], dim=-1)
        outputs = torch.cat([values, novelty[..., None]], dim=-1)
        new["action_values"] = outputs - spec.actions.is_enumerated * outputs.mean(1, keepdim=True)
        fields = [new[name] for name, shape in spec.state_shapes.items() if prod(shape)]
        return torch.cat([field.flatten(1) for field in fields], dim=-1)

    def split_state(self, state: Tensor) -> Fields:
        shapes = self.spec.state_shapes
        starts = self.spec.state_offsets[:-1]
        return {
            name: state[:, start : start + prod(shape)].unflatten(1, shape)
            if prod(shape)
            else state.new_zeros(state.shape[0], *shape)
            for (name, shape), start in zip(shapes.items(), starts, strict=True)
        }

    def compute_values(self, state: Fields) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values of the code's entries, their baseline, and the hidden layer.

        An action's reward and return are baseline + Σ_j code_j values_j.
        """
        inputs = state["inputs"]
        parts = [inputs, state["initial_observation"], state["observation_counts"]]
        parts.append(state["value_summary"][:, :CONTEXT_SIZE])
        if self.spec.lag_count:
            parts.append(read_lags(self, state, self.lag_prior))
            parts.append(read_counts(self, state, self.spec.count_bins))
        else:
            parts.append(pad(torch.zeros_like(inputs), (0, self.spec.count_bins)))
        features = torch.cat(parts, dim=-1)
        hidden = relu(apply_affine(self.get_parameter("first_layer"), features))
        hidden = hidden + relu(apply_affine(self.get_parameter("second_layer"), hidden))
        both = torch.cat([HIDDEN_GAIN * hidden, features], dim=-1)
        heads = apply_affine(self.get_parameter("action_heads"), both).unflatten(-1, (-1, 2))
        values = heads[:, :-1]
        if self.spec.row_count:
            values = values + self.row_reader(self, state, hidden)
        return values, heads[:, -1], hidden

    def compute_loss(
        self, state: Tensor, code: Tensor, reward: Tensor, next_value: Tensor
    ) -> Tensor:
        """Half the squared TD errors, for a ``reward`` in units of its root mean square.

        ``next_value`` is the last entry of the next ``value_summary``, or 0 after a termination.
        """
        fields = self.split_state(state)
        values, baseline, hidden = self.compute_values(fields)
        predicted_reward, predicted_return = (baseline + (code[..., None] * values).sum(1)).T
        pooled = fields["value_summary"][:, CONTEXT_SIZE:-1]
        state_value = self._compute_state_value(hidden, pooled)[:, 0]
        target = RETURN_GAIN * reward + DISCOUNT * next_value
        return_loss = (predicted_return - target).square() + (state_value - target).square()
        return ((predicted_reward - reward).square() + RETURN_LOSS_WEIGHT * return_loss).sum() / 2

    def _compute_state_value(self, hidden: Tensor, pooled: Tensor) -> Tensor:
        return apply_affine(self.get_parameter("state_head"), torch.cat([hidden, pooled], dim=-1))

    def _advance_inputs(self, old: Fields, entries: Tensor, first: Tensor) -> Fields:
        structure = self.spec.inputs
        board = old["board"]
        inputs = entries @ self.input_matrix
        if structure.cell_size:
            stop = structure.board_start + prod(board.shape[1:])
            board = entries[:, structure.board_start : stop].unflatten(1, board.shape[1:])
            increases = (board - old["board"]).amax(1).clamp(min=0) * ~first
            inputs = torch.cat([increases, inputs[:, structure.cell_size :]], dim=-1)
        is_unchanged = pad((inputs == old["inputs"]).float(), (0, 1), value=1) * ~first
        counts = old["counts"] + inputs
        return {
            "inputs": inputs,
            "counts": counts,
            "clocks": (old["clocks"] + 1) * is_unchanged,
            "board": board,
            "initial_observation": torch.where(first, inputs, old["initial_observation"]),
            "observation_counts": (counts / COUNT_SCALE).asinh(),
        }
