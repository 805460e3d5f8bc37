"""The setting ``counting`` of format 2, with which the filter bank's integrators joined the state.

The first integrator units stored the first observation, and the next ones each counted an entry.
Both groups were frozen.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.core.architecture import MAX_DENSE_INPUTS, Architecture
from psu_agents.core.memory.filter_bank import INTEGRATOR, MAX_PATTERN_FILTERS, FilterBankSpec
from psu_agents.core.state_parts import StatePart
from ringcompass_envs import Questions
from ringcompass_envs.terms import GVFEvaluator, get_subspaces

LEGACY_SETTINGS = {"counting", "unit_box_differences"}

_MAX_EXTRA_INTEGRATORS = 24


class CountingFilterBankSpec(FilterBankSpec):
    @property
    def state_parts(self) -> tuple[StatePart, ...]:
        initial_size = self._initial_observation_size
        count_size = self._observation_count_size
        return (
            StatePart("initial_observation", initial_size),
            StatePart("observation_counts", count_size),
            StatePart("integrators", len(self.state_indices) - initial_size - count_size),
        )

    @property
    def state_indices(self) -> NDArray[np.intp]:
        filters = np.flatnonzero(self.filter_kinds == INTEGRATOR)
        return np.column_stack([filters, filters + self.filter_count]).ravel()

    @property
    def is_trainable(self) -> NDArray[np.bool_]:
        frozen_count = self._initial_observation_size + self._observation_count_size
        return ~np.isin(np.arange(self.output_size), self.state_indices[:frozen_count])

    @property
    def filter_kinds(self) -> NDArray[np.intp]:
        """The last few filters become integrators, if that gives every product feature one."""
        kinds = super().filter_kinds
        counted_size = self.inputs.observation_size + self.product_count
        required = (self._initial_observation_size + counted_size + 1) // 2
        missing = required - np.count_nonzero(kinds == INTEGRATOR)
        available = min(self.filter_count - MAX_PATTERN_FILTERS, _MAX_EXTRA_INTEGRATORS)
        if self.product_count and 0 < missing <= available:
            kinds[-missing:] = INTEGRATOR
        return kinds

    @property
    def _initial_observation_size(self) -> int:
        return min(self.filter_count, MAX_PATTERN_FILTERS) // 32

    @property
    def _observation_count_size(self) -> int:
        available = len(self.state_indices) - self._initial_observation_size
        return min(self.inputs.observation_size, available)


def restore_counting(architecture: Architecture, config: dict[str, Any]) -> Architecture:
    bank = architecture.memory
    if not (config.get("counting") and isinstance(bank, FilterBankSpec)):
        return architecture
    counting_bank = CountingFilterBankSpec(bank.inputs, bank.filter_count, bank.settings)
    return replace(architecture, memory=counting_bank)


def migrate_config_from_2(
    saved: dict[str, Any], questions: Questions, env_spaces: tuple[spaces.Space, spaces.Space]
) -> dict[str, Any]:
    """Make explicit which history features the state had."""
    config = dict(saved)
    if config.get("differences") and _has_unit_box(env_spaces[0]):
        config["unit_box_differences"] = 0
    if not config.get("counting"):
        config.pop("counting", None)
        return config
    action_size = spaces.flatdim(GVFEvaluator(questions, *env_spaces).action_space)
    is_structured = action_size > 1 and not isinstance(env_spaces[1], spaces.Discrete)
    is_narrow = action_size + spaces.flatdim(env_spaces[0]) <= MAX_DENSE_INPUTS
    return config | {"last_action": int(is_structured and is_narrow)}


def _has_unit_box(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Box):
        return bool(((space.low == 0) & (space.high == 1)).any())
    return any(map(_has_unit_box, get_subspaces(space).values()))
