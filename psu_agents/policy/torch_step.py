"""One step of a frozen predictor as a torch graph without branches, from raw values to features."""

import numpy as np
import torch
from torch import Tensor, nn

from psu_agents.agent import Agent
from psu_agents.core.moments import Moments, standardize
from psu_agents.inputs.spaces import Encoding, JointActionEncoding


class _Expansion(nn.Module):
    """``Encoding.flatten_rows``, and then the standardization that the encoder applies."""

    sources: Tensor
    categories: Tensor
    is_category: Tensor
    moments: Tensor
    is_standardized: Tensor

    def __init__(
        self, encoding: Encoding, moments: np.ndarray, is_standardized: np.ndarray
    ) -> None:
        super().__init__()
        sources, categories = encoding.entry_sources
        self.register_buffer("sources", torch.tensor(sources))
        self.register_buffer("categories", torch.tensor(np.nan_to_num(categories)))
        self.register_buffer("is_category", torch.tensor(~np.isnan(categories)))
        self.register_buffer("moments", torch.tensor(moments[:, sources]))
        self.register_buffer("is_standardized", torch.tensor(is_standardized[sources]))

    def forward(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        values = raw[:, self.sources]
        entries = torch.where(self.is_category, (values == self.categories).double(), values)
        standardized = standardize(Moments(*self.moments), entries)
        return entries, torch.where(self.is_standardized, standardized, entries).float()


class PredictorStep(nn.Module):
    """``parts, state = step(state, observation, action, is_first)``, from a state of zeros.

    ``observation`` and ``action``, the one before it, are flat and in float64. A category is its
    number. ``parts`` has the observation, the state and the predictions, as the wrappers give them.
    """

    action_lows: Tensor
    action_strides: Tensor

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        predictor = agent.predictor
        encoder = agent.predictor.encoder
        rows = encoder.rows
        self._layout = predictor.state_layout
        self.network = agent.export_network()
        self.actions, self.observations = (
            _Expansion(encoding, encoder.moments[:, columns], encoder.is_standardized[columns])
            for encoding, columns in (
                (rows.actions, slice(rows.observed.start)),
                (rows.observations, rows.observed),
            )
        )
        counts, lows = Encoding(agent.action_space, "action").columns[:2]
        strides = np.append(np.cumprod(counts[:0:-1], dtype=float)[::-1], 1)
        self.register_buffer("action_lows", torch.tensor(lows))
        self.register_buffer("action_strides", torch.tensor(strides))
        self._is_joint = isinstance(rows.actions, JointActionEncoding)
        self._has_action_index = rows.actions.leaves[0].space.shape == () and bool(counts.all())
        self._action_size = encoder.action_size
        self._delta_columns = (self._layout.delta_columns - rows.observed.start).tolist()
        values = self.network.action_values
        network_size = self.network.initial_state().shape[1]
        self._sizes = [
            rows.observations.width,
            network_size,
            values.spec.state_size if values else 0,
            self._layout.averages.part.size,
        ]
        self.state_size = sum(self._sizes)

    def forward(
        self, state: Tensor, observation: Tensor, action: Tensor, is_first: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        first = is_first[:, None]
        state = torch.where(first, 0, state)
        previous, network_state, value_state, averages = state.split(self._sizes, 1)
        index = ((action - self.action_lows) * self.action_strides).sum(1, keepdim=True)
        entries, inputs = self.observations(observation)
        code = torch.where(first, 0, self.actions(index if self._is_joint else action)[1])
        x = torch.cat([code[:, : self._action_size], inputs], dim=1)
        action_index = torch.where(first, 0, 1 + self._has_action_index * index).long()
        network_state, _ = self.network(network_state, x, action_index)
        predictions = self.network.predictions(network_state).float()
        if (values := self.network.action_values) is not None:
            if values.spec.actions.is_enumerated:
                choice_code = (index == torch.arange(values.spec.actions.size)).float()
            else:
                choice_code = code
            scaled = values.scale_entries(entries, inputs)
            value_state = values(value_state, scaled, choice_code, is_first)
        named = {"last_action": code, "predictions": predictions}
        if self._delta_columns:
            deltas = torch.where(first, 0, observation.float() - previous)
            named["observation_deltas"] = deltas[:, self._delta_columns]
        if self._layout.averages.part.size:
            averages = named["moving_averages"] = self._update_averages(averages, x, first)
        features = self.network.compute_features(network_state)
        parts = {
            "observation": entries.float(),
            "state": torch.cat(self._layout.order_parts(named, features, value_state), dim=1),
            "predictions": predictions,
        }
        return parts, torch.cat([observation.float(), network_state, value_state, averages], dim=1)

    def _update_averages(self, averages: Tensor, x: Tensor, first: Tensor) -> Tensor:
        feature = self._layout.averages
        values = x[:, None, feature.input_indices.tolist()]
        rates = x.new_tensor(feature.rates)
        old = torch.where(first[..., None], values, averages.unflatten(1, (len(rates), -1)))
        return (old + rates[:, None] * (values - old)).flatten(1)
