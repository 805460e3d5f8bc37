"""Builds the architecture and the update rule that an agent's specification implies."""

from collections.abc import Iterator
from dataclasses import replace
from math import copysign, inf

import numpy as np
from gymnasium import spaces

from psu_agents.config.agent_spec import AgentSpec
from psu_agents.config.settings import Settings
from psu_agents.core.action_values.spec import ActionValueSpec
from psu_agents.core.action_values.structure import find_action_structure, find_input_structure
from psu_agents.core.architecture import MAX_DENSE_INPUTS, Architecture
from psu_agents.core.declarations import select_settings
from psu_agents.core.heads import compute_initial_logits
from psu_agents.core.layers import SkipConnectionSpec
from psu_agents.core.memory.custom import CustomMemorySpec
from psu_agents.core.memory.protocol import MemoryInputs, MemorySpec
from psu_agents.core.memory.registry import MEMORY_MODULES
from psu_agents.core.update_rule import UpdateRule
from psu_agents.inputs.encoder import Encoder
from ringcompass_envs.terms import GVFEvaluator

MAX_WEIGHTS = 200_000_000

_MAX_ACTION_COPIES = 4  # in a network with memory


def is_action_an_input(spec: AgentSpec) -> bool:
    """If not, the action only selects the cell's weights."""
    network = spec.network
    is_discrete = isinstance(spec.action_space, spaces.Discrete)
    return network.has_memory or not (network.has_action_weights and is_discrete)


def build_architecture(spec: AgentSpec, encoder: Encoder) -> Architecture:
    network = spec.network
    settings = spec.settings
    hidden_size = settings.hidden_size
    predictive_size = spec.config.get("predictive_size", 0)
    if not network.has_cell:  # its one width is called hidden_size, like any other network's
        hidden_size, predictive_size = 0, hidden_size
    observations = encoder.rows.observations
    architecture = Architecture(
        cell=spec.custom.cell or network.cell,
        input_size=encoder.input_size,
        active_input_count=observations.width,
        initial_logits=compute_initial_logits(spec.questions),
        hidden_size=hidden_size,
        predictive_size=predictive_size,
        has_feedback=network.has_feedback,
        cell_copy_count=_count_cell_copies(spec, encoder.input_size),
    )
    if network.has_memory:
        inputs = MemoryInputs(encoder.action_size, observations.entry_count, observations.width)
        memory = _build_memory(spec, inputs)
        architecture = replace(architecture, memory=memory, readout_size=settings.readout_size)
        if settings.head_baseline == "constant":
            weights = list(_iter_persistence_weights(encoder.evaluator, encoder.action_size))
            architecture = replace(architecture, persistence_weights=weights)
        else:
            skip = _build_skip_connection(encoder.evaluator, encoder.action_size)
            architecture = replace(architecture, skip=skip)
    if architecture.weight_count > MAX_WEIGHTS:
        raise ValueError(
            f"this network would have {architecture.weight_count:,} weights, past the limit of "
            f"{MAX_WEIGHTS:,}. Lower hidden_size, ask fewer questions, or, with many actions, "
            'use make_agent(env, "gru", rule="windowed").'
        )
    return architecture


def build_action_values(spec: AgentSpec, encoder: Encoder) -> ActionValueSpec | None:
    settings = spec.settings
    if not (settings.lag_count or settings.action_memory_size):
        return None
    actions = find_action_structure(spec.action_space, encoder.action_size)
    leaf_sizes = [spaces.flatdim(leaf.space) for leaf in encoder.rows.observations.leaves]
    return ActionValueSpec(
        find_input_structure(leaf_sizes, actions),
        actions,
        settings.lag_count,
        settings.count_bins,
        settings.action_memory_size,
        settings.value_step_size,
    )


def build_update_rule(settings: Settings, action_size: int) -> UpdateRule:
    if settings.rule == "thesis":
        return UpdateRule(settings.step_size)
    return UpdateRule(
        settings.step_size,
        uses_bptt=True,
        bptt_length=settings.window,
        uses_adam=settings.optimizer == "adam",
        max_update_ratio=settings.step_limit or inf,
        weight_decay=settings.weight_decay,
        uses_cross_entropy=settings.loss == "cross-entropy",
        decay_steps=settings.decay_steps,
        decay_power=settings.decay_power,
        head_lr_multiplier=settings.head_factor,
        polyak_fraction=settings.averaging,
        adaptation_rate=settings.adaptation if settings.averaging else 0.0,
        td_lambda=settings.trace,
        cold_start_weight=settings.practice,
        cold_start_repeats=settings.rehearsal,
        action_size=action_size,
    )


def _count_cell_copies(spec: AgentSpec, input_size: int) -> int:
    """With per-action weights, one for the reset and one for each Discrete action.

    A network with memory has them only while they are cheap.
    """
    network = spec.network
    space = spec.action_space
    action_count = int(space.n) if isinstance(space, spaces.Discrete) else 1
    if network.has_memory and (action_count > _MAX_ACTION_COPIES or input_size > MAX_DENSE_INPUTS):
        return 1
    return 1 + network.has_action_weights * action_count


def _build_memory(spec: AgentSpec, inputs: MemoryInputs) -> MemorySpec:
    size = spec.settings.memory_size
    if (factory := spec.custom.memory) is None:
        spec_type = MEMORY_MODULES[spec.settings.memory_module]
        return spec_type(inputs, size, select_settings(spec_type.settings_type, spec.config))
    from psu_agents.autograd.custom_modules import MEMORY_CONTRACT, create_checked_module

    input_size = inputs.action_size + inputs.observation_size
    _, state_sizes = create_checked_module(MEMORY_CONTRACT, factory, input_size, size, seed=0)
    return CustomMemorySpec(factory, input_size, size, output_size=state_sizes[0])


def _iter_persistence_weights(
    evaluator: GVFEvaluator, action_size: int
) -> Iterator[tuple[int, int, float]]:
    """A linear head that sums one entry starts by expecting it to persist, the more so the shorter
    its horizon."""
    for index, entry, factor in evaluator.find_single_entry_cumulants():
        question = evaluator.questions[index]
        if (
            question.bounds is None
            and question.then is None
            and isinstance(question.discount, float)
        ):
            yield index, action_size + entry, copysign(1 - 0.3 * question.discount, factor)


def _build_skip_connection(evaluator: GVFEvaluator, action_size: int) -> SkipConnectionSpec | None:
    """For each bounded question that sums one entry of the observation under the behaviour."""
    input_indices = np.full(len(evaluator.questions), -1)
    for index, entry, _ in evaluator.find_single_entry_cumulants():
        question = evaluator.questions[index]
        if question.bounds is not None and question.follows_behaviour:
            input_indices[index] = action_size + entry
    centers = 1 / (1 + np.exp(-compute_initial_logits(evaluator.questions)))
    return SkipConnectionSpec(input_indices, centers) if input_indices.max() >= 0 else None
