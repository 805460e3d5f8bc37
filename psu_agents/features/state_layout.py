"""The order of the named parts of ``agent.state``, and its assembly from them."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.config.agent_spec import AgentSpec
from psu_agents.core.action_values.spec import ActionValueSpec
from psu_agents.core.architecture import Architecture
from psu_agents.core.state_parts import StatePart
from psu_agents.features.last_action import LastAction
from psu_agents.features.moving_averages import MovingAverages
from psu_agents.features.observation_deltas import ObservationDeltas
from psu_agents.features.protocol import HistoryFeature
from psu_agents.inputs.encoder import Encoder
from psu_agents.kernels.last_steps import LastSteps


class StateLayout:
    """The parts are [observation deltas, moving averages, cell, last action, memory outputs,
    readout, predictions, the outputs of the action-value network].

    Attributes:
        features: the history features.
        box_entries: the entries of the observation that are declared as numbers.
        delta_columns: the raw columns whose differences are in the state.
        parts, slices: each part that is not empty, and its slice by name.
    """

    def __init__(
        self,
        spec: AgentSpec,
        architecture: Architecture,
        encoder: Encoder,
        action_values: ActionValueSpec | None,
    ) -> None:
        settings = spec.settings
        includes_unit_box = spec.config.get("unit_box_differences", 1)
        observations = encoder.rows.observations
        columns = observations.columns
        is_number = columns.is_continuous | columns.is_unit_box & bool(includes_unit_box)
        self.box_entries = np.flatnonzero(is_number[observations.entry_sources[0]])
        deltas = [ObservationDeltas(encoder.rows, self.box_entries)] * settings.differences
        self.averages = MovingAverages(
            settings.moving_averages, encoder.action_size, self.box_entries
        )
        action = [LastAction(encoder.action_size)] * settings.last_action
        value_parts = action_values.state_parts if action_values else ()
        features: list[HistoryFeature] = [*deltas, self.averages, *action]
        self.features = [feature for feature in features if feature.part.size]
        self.delta_columns = deltas[0].columns if deltas else np.zeros(0, np.intp)
        cell, *memory_parts = architecture.state_parts
        prediction_count = architecture.question_count if architecture.predictive_size else 0
        parts = [
            *(feature.part for feature in deltas),
            self.averages.part,
            cell,
            *(feature.part for feature in action),
            *memory_parts,
            StatePart("predictions", prediction_count),
        ]
        self.parts = [part for part in (*parts, *value_parts) if part.size]
        self.slices = _compute_slices(self.parts)
        self._names = [part.name for part in parts if part.size]
        self._value_size = sum(part.size for part in value_parts)
        self._network_slices = _compute_slices(list(architecture.state_parts))
        self._is_network_only = not (self.features or prediction_count or value_parts)

    def assemble_state(
        self,
        network_features: NDArray[np.float32],
        last_steps: LastSteps,
        value_states: NDArray[np.float32],
    ) -> NDArray[np.float32]:
        """Return ``[streams, entries]``."""
        if self._is_network_only:
            return network_features
        values = {
            feature.part.name: feature.compute_values(last_steps) for feature in self.features
        }
        values["predictions"] = last_steps.predictions
        arrays = self.order_parts(values, network_features, value_states)
        return np.concatenate(arrays, axis=1, dtype=np.float32)

    def order_parts(self, values: dict[str, Any], network_features: Any, value_states: Any) -> list:
        """Return the arrays or tensors to concatenate. ``values`` has the other parts by name."""
        parts = [
            values[name] if name in values else network_features[:, self._network_slices[name]]
            for name in self._names
        ]
        return [*parts, value_states[:, -self._value_size :]] if self._value_size else parts


def _compute_slices(parts: list[StatePart]) -> dict[str, slice]:
    stops = accumulate(part.size for part in parts)
    pairs = zip(parts, stops, strict=True)
    return {part.name: slice(stop - part.size, stop) for part, stop in pairs}
