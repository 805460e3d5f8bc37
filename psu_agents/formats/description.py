"""Spaces and questions as JSON data, for saved agents and for the keys of stored runs."""

from dataclasses import fields
from typing import Any

import numpy as np
from gymnasium import spaces

from ringcompass_envs import Observation, Question, Questions, Signal
from ringcompass_envs.signals import Sum, deserialize_signal

FUNCTION = "a function"
"""The placeholder for a user's function, whose code is never stored."""

_SPACE_ARRAY_NAMES = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
}


def describe_space(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {
            "type": "Dict",
            "parts": [[_describe_value(key), describe_space(part)] for key, part in space.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe_space(part) for part in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    type_name = next(
        name for name in _SPACE_ARRAY_NAMES if isinstance(space, getattr(spaces, name))
    )
    arrays = {name: getattr(space, name).tolist() for name in _SPACE_ARRAY_NAMES[type_name]}
    return {"type": type_name, "dtype": space.dtype.name, **arrays}


def build_space(data: dict[str, Any]) -> spaces.Space:
    type_name = data["type"]
    dtype = data.get("dtype")
    if type_name == "Dict":
        return spaces.Dict(
            [(deserialize_signal(key), build_space(part)) for key, part in data["parts"]]
        )
    if type_name == "Tuple":
        return spaces.Tuple(map(build_space, data["parts"]))
    if type_name == "MultiBinary":
        return spaces.MultiBinary(data["n"])
    if type_name == "Box":
        low = np.array(data["low"], dtype)
        high = np.array(data["high"], dtype)
        return spaces.Box(low, high, low.shape, low.dtype.type)
    if type_name == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"], dtype=np.dtype(dtype).type)
    return spaces.MultiDiscrete(data["nvec"], np.dtype(dtype).type, start=data["start"])


def describe_questions(questions: Questions) -> list[dict[str, Any]]:
    names = [field.name for field in fields(Question)]
    return [
        {name: _describe_value(getattr(question, name)) for name in names} for question in questions
    ]


def has_functions(descriptions: list[dict[str, Any]]) -> bool:
    return any(
        data[field_name] == FUNCTION
        for data in descriptions
        for field_name in ("cumulant", "discount", "policy")
    )


def _describe_value(value: Any) -> Any:
    if isinstance(value, Sum):
        return {"constant": value.constant, "terms": _describe_value(value.terms)}
    if isinstance(value, Observation):
        return {"index": value.index, "key": _describe_value(value.key)}
    if isinstance(value, Signal):
        return {"reward": True}
    if isinstance(value, tuple):
        return [_describe_value(part) for part in value]
    if isinstance(value, np.generic):
        return value.item()
    return FUNCTION if callable(value) else value
