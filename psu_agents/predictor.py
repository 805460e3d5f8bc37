"""One set of weights, with everything else that its streams share."""

import secrets
from typing import Any

import numpy as np

from psu_agents.config.agent_spec import AgentSpec
from psu_agents.config.builder import (
    build_action_values,
    build_architecture,
    build_update_rule,
    is_action_an_input,
)
from psu_agents.core.action_values.spec import ActionValueSpec
from psu_agents.core.heads import Heads
from psu_agents.core.layers import Weights
from psu_agents.core.learner import Learner
from psu_agents.core.saved_state import (
    LearnerState,
    State,
    WeightState,
    flatten_learner,
    unflatten_learner,
)
from psu_agents.features.state_layout import StateLayout
from psu_agents.formats.legacy.counting import restore_counting
from psu_agents.formats.legacy.recent_scales import select_normalization
from psu_agents.inputs.encoder import Encoder
from psu_agents.kernels.action_values.learner import ActionValueLearner
from psu_agents.kernels.backend import KernelLearner
from psu_agents.locking import NonBlockingLock

MONITOR_PREFIX, ACTION_VALUES_PREFIX = "ledger", "action_values"
"""The prefixes of the keys of the monitor and the action-value network in a saved state."""


class Predictor:
    """An encoder, a learner and a monitor, built from a specification.

    Attributes:
        action_values: the action-value network, if the settings enable one of its memories.
        saved_arrays: views of its state other than the learner's, under the file format's keys.
        identity: a token that stays the same while it learns, and in its copies and files.
        weights_version: grows whenever the weights or the statistics may have changed.
        is_read_only: true of a copy that nothing will train, which threads may therefore share.
    """

    def __init__(
        self, spec: AgentSpec, identity: str | None = None, state: State | None = None
    ) -> None:
        self.spec = spec
        settings = spec.settings
        self.normalization = select_normalization(spec.config)
        self.encoder = Encoder(
            spec.questions,
            spec.observation_space,
            spec.action_space,
            settings.behaviour,
            is_action_an_input(spec),
            self.normalization,
        )
        self.encoder.rows.observations.set_column_names(spec.column_names)
        self.architecture = restore_counting(build_architecture(spec, self.encoder), spec.config)
        value_spec = build_action_values(spec, self.encoder)
        self.action_values = _create_value_learner(value_spec, self.encoder) if value_spec else None
        self.state_layout = StateLayout(spec, self.architecture, self.encoder, value_spec)
        self.heads = Heads.from_questions(spec.questions, settings.head_baseline != "constant")
        self.rule = build_update_rule(settings, self.encoder.action_size)
        self.learner, cell_weights = self._create_learner()
        self._weight_count = self.architecture.weight_count + sum(
            map(np.size, cell_weights.values())
        )
        self.monitor = self.normalization.monitor_type(self.heads)
        self.saved_arrays = self._collect_arrays()
        self.identity = identity or secrets.token_hex(6)
        self.weights_version = 0
        self.lock = NonBlockingLock()
        self.learning = True
        self.is_read_only = False
        if state is None:
            self._initialize_weights(cell_weights)
        else:
            self.load_state_dict(state)

    @property
    def max_batch_steps(self) -> int:
        """So that a call of the learner takes well under a second, and Ctrl-C acts at once."""
        limit = 200 if self.spec.config["backend"] == "torch" else 20_000
        return min(limit, 10**9 // self._weight_count)

    def state_dict(self) -> State:
        with self.lock:
            state = flatten_learner(self.learner.export_state())
            state |= {key: array.copy() for key, array in self.saved_arrays.items()}
            return state | {"learning": np.array(bool(self.learning))}

    def load_state_dict(self, state: State) -> None:
        """``state`` must have the weights. Statistics that it lacks keep their values."""
        with self.lock:
            self.learner.load_state(unflatten_learner(state))
            for key, array in self.saved_arrays.items():
                array[:] = state.get(key, array)
            self.learning = bool(state.get("learning", self.learning))
            self.weights_version += 1

    def copy_from(self, source: Predictor) -> None:
        """Take the state of a predictor with the same specification."""
        with self.lock, source.lock:
            self.learner.copy_from(source.learner)
            for key, array in self.saved_arrays.items():
                array[:] = source.saved_arrays[key]
            self.weights_version += 1

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.spec, self.identity, self.state_dict()
        return Predictor, arguments, {"is_read_only": self.is_read_only}

    def _collect_arrays(self) -> State:
        groups = {MONITOR_PREFIX: self.monitor.saved_arrays}
        if self.action_values:
            groups[ACTION_VALUES_PREFIX] = self.action_values.saved_arrays
        return self.encoder.saved_arrays | {
            f"{prefix}/{name}": array
            for prefix, arrays in groups.items()
            for name, array in arrays.items()
        }

    def _initialize_weights(self, cell_weights: Weights) -> None:
        generator = np.random.default_rng([self.spec.config["seed"], 1])
        values = self.architecture.initialize_weights(generator) | cell_weights
        weights = {name: WeightState(value) for name, value in values.items()}
        self.learner.load_state(LearnerState(weights, None, None, None))
        if self.action_values:
            self.action_values.load_weights(self.action_values.spec.initialize_weights(generator))

    def _create_learner(self) -> tuple[Learner, Weights]:
        """Also return the initial weights of a custom cell, if the kernels run it."""
        config = self.spec.config
        scheme = self.normalization
        architecture = self.architecture
        if config["backend"] == "torch":
            from psu_agents.autograd.backend import TorchLearner

            normalizer = scheme.normalizer_type(self.heads)
            device = config["device"]
            return TorchLearner(architecture, normalizer, self.rule, config["seed"], device), {}
        arguments = architecture, self.heads, self.rule, scheme.normalizer_kernel_type
        if self.spec.custom.cell is None:
            return KernelLearner(*arguments), {}
        from psu_agents.autograd.custom_cell import prepare_cell

        cell, weights = prepare_cell(architecture, config["seed"])
        return KernelLearner(*arguments, cell), weights


def _create_value_learner(spec: ActionValueSpec, encoder: Encoder) -> ActionValueLearner:
    """Describe the encoder's raw rows to it."""
    rows = encoder.rows
    strides = spec.actions.strides
    columns, categories = rows.observations.entry_sources
    entry_columns = np.where(np.isnan(categories), rows.observed.start + columns, -1)
    strides = strides[-rows.actions.width :]  # joint actions may be one column already
    lows = rows.actions.columns.low[: len(strides)]
    is_binary = ~rows.observations.columns.is_continuous[columns]
    action_columns = np.array([lows, strides], np.intp)
    return ActionValueLearner(spec, entry_columns, is_binary, action_columns, rows.reward)
