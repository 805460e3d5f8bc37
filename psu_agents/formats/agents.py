"""An agent as one file: NumPy's ``.npz``, with a JSON header and no pickled objects."""

import json
from collections.abc import Iterable
from dataclasses import MISSING
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from gymnasium import spaces

from psu_agents.config.agent_spec import AgentSpec, CustomModules
from psu_agents.config.networks import CUSTOM_CELL_NETWORKS
from psu_agents.config.resolution import resolve_config
from psu_agents.config.settings import Config, get_config_declarations
from psu_agents.core.saved_state import State
from psu_agents.formats.archives import read_arrays
from psu_agents.formats.description import (
    build_space,
    describe_questions,
    describe_space,
    has_functions,
)
from psu_agents.formats.legacy.counting import LEGACY_SETTINGS, migrate_config_from_2
from psu_agents.formats.legacy.migrations import migrate_agent_from_1
from psu_agents.formats.legacy.recent_scales import has_recent_scales
from psu_agents.question_names import infer_column_names
from ringcompass_envs import Question, Questions

FORMAT = 3


class SavedAgent(NamedTuple):
    spec: AgentSpec
    identity: str
    state: State
    last_timestamp: np.datetime64 | None = None
    format_version: int = FORMAT


def write_agent(saved: SavedAgent, file: BinaryIO) -> None:
    spec = saved.spec
    timestamp = saved.last_timestamp
    header = {
        "format": FORMAT,
        "identity": saved.identity,
        "config": spec.config,
        "custom": spec.custom.keywords,
        "observation_space": describe_space(spec.observation_space),
        "action_space": describe_space(spec.action_space),
        "questions": describe_questions(spec.questions),
        "column_names": spec.column_names,
        "last_timestamp": None if timestamp is None else str(timestamp),
    }
    arrays: dict[str, Any] = saved.state
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read_agent(
    contents: bytes,
    source: str,
    custom: CustomModules,
    questions: Iterable[Question] | None,
    backend: str | None = None,
    device: str | None = None,
) -> SavedAgent:
    """``source`` names the file in error messages."""
    try:
        state = read_arrays(contents)
        header = json.loads(state.pop("header").tobytes())
        if (version := int(header["format"])) <= FORMAT:
            if version == 1:
                header, state = migrate_agent_from_1(header, state)
            observation_space = build_space(header["observation_space"])
            env_spaces = observation_space, build_space(header["action_space"])
            config = dict(header["config"])
            described_questions = list(header["questions"])
            identity = str(header["identity"])
            implied_custom = ["cell"] if config["name"] in CUSTOM_CELL_NETWORKS else []
            saved_custom = list(header.get("custom", implied_custom))
            column_names = tuple(map(str, header.get("column_names") or ())) or None
            timestamp = header.get("last_timestamp") and np.datetime64(header["last_timestamp"])
    except Exception as error:  # a damaged archive can raise almost anything
        raise ValueError(
            f"{source} is damaged, or is not a file that agent.save wrote ({error!r:.200}). A "
            "policy from stable-baselines3 opens with its own load."
        ) from error
    if version > FORMAT:
        raise ValueError(f"{source} has format {version}, newer than {FORMAT}; upgrade ringcompass")
    _check_custom_modules(saved_custom, custom, source)
    questions = _match_questions(described_questions, questions, source)
    placement = {
        "device": device,
        "backend": backend or (None if device else config.get("backend")),
    }
    if version == 2:
        config = migrate_config_from_2(config, questions, env_spaces)
    config = _restore_config(config, placement, questions, env_spaces, custom, source)
    if "column_names" not in header:
        inferred = infer_column_names(questions)
        column_names = inferred if observation_space.shape == (len(inferred or ()),) else None
    spec = AgentSpec(*env_spaces, questions, config, custom, column_names)
    return SavedAgent(spec, identity, state, timestamp, version)


def _restore_config(
    saved: Config,
    placement: Config,
    questions: Questions,
    env_spaces: tuple[spaces.Space, spaces.Space],
    custom: CustomModules,
    source: str,
) -> Config:
    """Validate the saved settings. A missing one takes its implied value, never today's default."""
    # No new agent can have the legacy settings, and normalizing probabilities could round them.
    legacy = LEGACY_SETTINGS | ({"scales"} if has_recent_scales(saved) else set())
    verbatim = saved.keys() & {"behaviour", *legacy}
    settings = {key: value for key, value in saved.items() if key not in ("name", *verbatim)}
    config = resolve_config(saved["name"], settings | placement, questions, env_spaces, custom)
    for key, declaration in get_config_declarations(config).items():
        if key not in saved:
            if declaration.implied is MISSING:
                raise ValueError(f"{source} is damaged: it lacks the setting {key!r}")
            config[key] = declaration.implied
    return config | {key: saved[key] for key in sorted(verbatim)}


def _check_custom_modules(expected: list[str], custom: CustomModules, source: str) -> None:
    for keyword in CustomModules._fields:
        if keyword in expected and keyword not in custom.keywords:
            raise ValueError(
                f"{source} has a custom {keyword}; pass it again: load_agent(path, {keyword}=…)"
            )
        if keyword in custom.keywords and keyword not in expected:
            raise ValueError(f"{source} has no custom {keyword}; omit {keyword}=")


def _match_questions(saved: list[Any], passed: Iterable[Question] | None, source: str) -> Questions:
    if passed is None:
        if names := [data["name"] for data in saved if has_functions([data])]:
            raise ValueError(
                f"question {names[0]!r} in {source} has a function, which is not stored; pass the "
                "same questions again, as load_agent(path, questions=…)"
            )
        return Questions(saved)
    questions = Questions(passed)
    described = describe_questions(questions)
    if described != saved:
        changed = [old["name"] for old, new in zip(saved, described, strict=False) if old != new]
        subject = f"question {changed[0]!r}" if changed else "their number"
        raise ValueError(f"these are not the questions that {source} learned: {subject} differs")
    return questions
