"""Converts a policy that was saved under another version of Python.

A policy's file holds lambdas, and whatever a script defined, as bytecode. Any other version of
Python crashes on that, so here it is never built, and the user passes the code again.
"""

import base64
import io
import json
import pickle
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn
from zipfile import ZipFile, is_zipfile

import cloudpickle
from stable_baselines3.common.save_util import data_to_json

from psu_agents.agent import Agent, unpickle
from psu_agents.config.agent_spec import ModuleFactory
from psu_agents.feature_spaces import PredictionSpace
from psu_agents.formats.files import atomic_write
from psu_agents.sb3.live import LiveSpace
from ringcompass_envs import Question


def convert_policy(
    path: str | PathLike[str],
    new_path: str | PathLike[str],
    *,
    cell: ModuleFactory | None = None,
    memory: ModuleFactory | None = None,
    questions: Iterable[Question] | None = None,
    **settings: Any,
) -> None:
    """Write a copy of a ``policy.zip`` that opens in this version of Python. It is a pickle.

    Args:
        cell, memory, questions: the predictor's, if their code was not imported from a module.
        settings: the algorithm's that had such code, such as ``learning_rate``.
    """
    contents = io.BytesIO(Path(path).expanduser().read_bytes())
    if not is_zipfile(contents) or "data" not in (old := ZipFile(contents)).namelist():
        raise ValueError(f"{path} is damaged, or is not a file that model.save wrote")
    data = json.loads(old.read("data"))
    user_code = {"cell": cell, "questions": questions and tuple(questions), "memory": memory}
    data.pop("lr_schedule", None)  # loading makes it from the learning rate
    if unknown := settings.keys() - data.keys():
        raise TypeError(f"{path} has no setting {min(unknown)!r}; leave it out")
    for name, entry in data.items():
        if name not in settings and isinstance(entry, dict) and ":serialized:" in entry:
            data[name] = _Unpickler(base64.b64decode(entry[":serialized:"]), name, user_code).load()
    converted = data_to_json(data | settings)
    with atomic_write(new_path) as file, ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, converted if name == "data" else old.read(name))


class _BytecodePlaceholder:
    """Replaces a function that was saved as bytecode. It can be neither run nor saved."""

    def __init__(self, setting: str) -> None:
        self._setting = setting

    def __call__(self, *_: Any) -> NoReturn:
        raise _make_bytecode_error(self._setting)

    __reduce__ = __call__


class _Unpickler(pickle.Unpickler):
    """Reads one setting, with a placeholder wherever cloudpickle would build a function."""

    def __init__(self, pickled: bytes, setting: str, user_code: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._setting = setting
        self._user_code = user_code

    def find_class(self, module: str, name: str) -> Any:
        target = super().find_class(module, name)
        if target is unpickle:
            return self._load_agent
        if target is PredictionSpace or target is LiveSpace:
            return self._create_space_type(target)
        replacements = {
            "_builtin_type": lambda kind: _do_nothing if kind == "CodeType" else target(kind),
            "_make_function": lambda *_: _BytecodePlaceholder(self._setting),
            "_function_setstate": _do_nothing,
            # Without its token, a class is not confused with one defined in this process.
            "_make_skeleton_class": lambda *parts: target(*parts[:4], None, *parts[5:]),
        }
        return replacements.get(name, target) if module.startswith("cloudpickle") else target

    def _load_agent(self, contents: bytes, cell: Any, questions: Any, memory: Any = None) -> Agent:
        code = {"cell": cell, "questions": questions, "memory": memory}
        code = {name: self._user_code[name] or value for name, value in code.items()}
        for name, value in code.items():
            try:
                cloudpickle.dumps(value)
            except ValueError:
                raise _make_bytecode_error(name) from None
        return unpickle(contents, **code)

    def _create_space_type(self, space_type: type) -> type:
        """These spaces hold their predictor as a pickle of its own."""

        def convert_value(value: Any) -> Any:
            if not isinstance(value, bytes):
                return value
            reader = _Unpickler(value, self._setting, self._user_code)
            return cloudpickle.dumps(reader.load())

        def set_state(space: Any, state: dict[str, Any]) -> None:
            space.__class__ = space_type
            space.__setstate__({name: convert_value(value) for name, value in state.items()})

        return type(space_type.__name__, (space_type,), {"__setstate__": set_state})


def _make_bytecode_error(name: str) -> ValueError:
    return ValueError(
        f"this policy has bytecode in its {name}, which only the Python that saved it can run; "
        f"pass that again: convert_policy(path, new_path, {name}=…)"
    )


def _do_nothing(*_: Any) -> None:
    pass
