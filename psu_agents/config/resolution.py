"""Resolves a network's name and the user's settings to a complete, validated configuration.

A setting takes the first of: the user's value, the preset's or the thesis rule's, and the default.
"""

import secrets
from typing import Any

from gymnasium import spaces

from psu_agents.config.agent_spec import CustomModules
from psu_agents.config.networks import (
    MAX_SMALL_QUESTIONS,
    NETWORKS,
    RECOMMENDED,
    NetworkSpec,
    resolve_network_name,
)
from psu_agents.config.presets import collect_overrides, select_preset
from psu_agents.config.settings import Config, collect_declarations, parse_action_probabilities
from psu_agents.core.declarations import Declaration
from psu_agents.core.memory.registry import CUSTOM_MEMORY_MODULE, DEFAULT_MEMORY_MODULE
from ringcompass_envs import Questions
from ringcompass_envs.arguments import suggest_names


def resolve_config(
    name: str | None,
    settings: dict[str, Any],
    questions: Questions,
    env_spaces: tuple[spaces.Space, spaces.Space],
    custom: CustomModules,
) -> Config:
    """A value of ``None`` in ``settings`` stands for the default."""
    requested = {key: value for key, value in settings.items() if value is not None}
    has_custom_memory = custom.memory is not None
    name = resolve_network_name(
        name, requested.get("rule"), custom.cell is not None, has_custom_memory
    )
    network = NETWORKS[name]
    declarations = collect_declarations()

    def parse_setting(key: str, default: Any) -> Any:
        return declarations[key].domain.parse(key, requested.get(key, default))

    rule = parse_setting("rule", network.default_rule)
    if network.has_memory and rule == "thesis":
        raise ValueError(
            f"{name} learns under the windowed rule alone; for the thesis's rule, "
            f"use {RECOMMENDED[rule]}"
        )
    memory_module = CUSTOM_MEMORY_MODULE if has_custom_memory else DEFAULT_MEMORY_MODULE
    memory_module = parse_setting("memory_module", memory_module)
    if (memory_module == CUSTOM_MEMORY_MODULE) != has_custom_memory:
        raise ValueError('memory= and memory_module="custom" go together; pass memory= alone')
    declarations = collect_declarations(memory_module)
    preset = _resolve_preset(parse_setting("preset", "auto"), name, questions, env_spaces)

    scoped = _select_in_scope(declarations, network, rule)
    needs_torch = has_custom_memory or parse_setting("device", "cpu") != "cpu"
    defaults = _collect_default_overrides(network, rule, preset, questions, env_spaces[0]) | {
        "seed": secrets.randbits(32),
        "backend": "torch" if needs_torch else "numba",
    }
    config = {key: defaults.get(key, declaration.default) for key, declaration in scoped.items()}
    for key in requested:
        if key not in scoped:
            is_windowed = key in declarations and declarations[key].scope == "windowed"
            hint = 'Add rule="windowed".' if is_windowed else suggest_names(key, scoped)
            raise TypeError(f"{name} under the {rule} rule has no setting {key!r}. {hint}")
        config[key] = parse_setting(key, None)
    selected = {"rule": rule, "preset": preset, "memory_module": memory_module}
    config |= {key: value for key, value in selected.items() if key in scoped}
    if config["behaviour"] is not None:
        behaviour = config["behaviour"]
        config["behaviour"] = parse_action_probabilities("behaviour", behaviour, env_spaces[1])

    if config["backend"] == "numba" and needs_torch:
        raise ValueError('memory= and devices other than the CPU need backend="torch"')
    may_omit_cell = name in ("srnn", "cpsr") or (network.has_memory and custom.cell is None)
    if config["hidden_size"] == 0 and not may_omit_cell:
        raise ValueError(f"hidden_size must be at least 1 for {name}")
    questions.check_coverage(config["behaviour"])
    return {"name": name} | config


def _select_in_scope(
    declarations: dict[str, Declaration], network: NetworkSpec, rule: str
) -> dict[str, Declaration]:
    is_in_scope = {
        "all": True,
        "cpsr": network.has_cell and network.has_predictive_layer,
        "windowed": rule == "windowed",
        "memory": network.has_memory,
    }
    return {key: value for key, value in declarations.items() if is_in_scope[value.scope]}


def _resolve_preset(
    preset: str, name: str, questions: Questions, env_spaces: tuple[spaces.Space, spaces.Space]
) -> str:
    if NETWORKS[name].has_memory:
        return select_preset(questions, *env_spaces) if preset == "auto" else preset
    if preset not in ("auto", "plain", "policy"):
        raise ValueError(f"preset={preset!r} is for networks with memory; omit it for {name}")
    return "plain" if preset == "auto" else preset


def _collect_default_overrides(
    network: NetworkSpec,
    rule: str,
    preset: str,
    questions: Questions,
    observation_space: spaces.Space,
) -> dict[str, Any]:
    if network.has_memory:
        return collect_overrides(preset, observation_space)
    overrides = network.compute_thesis_defaults(questions) if rule == "thesis" else {}
    return overrides | ({"predictive_size": 2} if len(questions) <= MAX_SMALL_QUESTIONS else {})
