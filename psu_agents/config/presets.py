"""Named sets of defaults for the networks with memory. Each overrides the declared defaults."""

from typing import Any

from gymnasium import spaces

from psu_agents.core.architecture import MAX_DENSE_INPUTS
from ringcompass_envs import Questions

_RETURNS = {
    "head_baseline": "autoregressive",
    "step_size": 0.008,
    "decay_steps": 1600.0,
    "head_factor": 0.4,
    "averaging": 0.04,
    "trace": 0.8,
}

# Random actions make every target noisy.
_ACTIONS = _RETURNS | {
    "memory_gain": 1.0,
    "window": 32,
    "step_size": 0.02,
    "decay_steps": 200.0,
    "head_factor": 0.3,
    "averaging": 0.3,
}

# One sampled category says little about its probability.
_CATEGORICAL = _ACTIONS | {
    "memory_gain": 0.5,
    "step_size": 0.015,
    "decay_power": 0.38,
    "weight_decay": 0.06,
    "averaging": 0.45,
}

# The behaviour truncates the returns of a TD network, and its true values are nearly 0 or 1, so
# gradient noise dominates the error. Weight decay stops the logits from growing without bound.
_TD_NETWORK = {
    "head_baseline": "autoregressive",
    "memory_size": 64,
    "memory_gain": 0.2,
    "rehearsal": 32,
    "weight_decay": 0.04,
    "step_size": 0.011,
    "decay_power": 0.38,
}

# A good policy keeps the observation in a narrow range, which is not a change of task.
_POLICY = {
    "hidden_size": 16,
    "memory_size": 96,
    "readout_size": 64,
    "memory_gain": 4.0,
    "differences": 1,
    "moving_averages": 4,
    "last_action": 1,
    "lag_count": 320,
    "action_memory_size": 32,
    "step_size": 0.01,
    "decay_steps": 5000.0,
    "head_factor": 0.15,
    "averaging": 0.25,
    "adaptation": 0.0,
    "practice": 0.0,
}

_WIDE_OVERRIDES = {"hidden_size": 32, "memory_size": 32, "readout_size": 32}

PRESETS: dict[str, dict[str, Any]] = {
    "plain": {},
    "td-network": _TD_NETWORK,
    "categorical": _CATEGORICAL,
    "actions": _ACTIONS,
    "table": _RETURNS | {"step_size": 0.004, "averaging": 0.011},  # it may have seasons
    "returns": _RETURNS,
    "policy": _POLICY,
}


def select_preset(
    questions: Questions, observation_space: spaces.Space, action_space: spaces.Space
) -> str:
    """Resolve ``preset="auto"`` for a network with memory."""
    if all(question.bounds and not question.follows_behaviour for question in questions):
        return "td-network"
    if action_space != spaces.Discrete(1):
        return "categorical" if any(question.bounds for question in questions) else "actions"
    if isinstance(observation_space, spaces.Box) and not observation_space.is_bounded():
        return "table"
    return "returns"


def collect_overrides(name: str, observation_space: spaces.Space) -> dict[str, Any]:
    """Return a preset's defaults, with smaller sizes for a wide observation."""
    is_wide = spaces.flatdim(observation_space) > MAX_DENSE_INPUTS
    return PRESETS[name] | (_WIDE_OVERRIDES if is_wide else {})
