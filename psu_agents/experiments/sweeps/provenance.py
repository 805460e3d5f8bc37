"""Hashes the code and data that a run depends on, so that a change invalidates the stored run.

An installed package is represented by its name and version. The user's code is traversed through
all its references: classes, functions, closures, global values, modules and registered ids.
"""

import dis
import hashlib
import os
import site
import sys
import sysconfig
from collections import defaultdict
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from random import Random
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

import ringcompass_envs
from psu_agents.inputs.environments import iter_wrappers

_LIBRARY_PACKAGES = ("psu_agents", "ringcompass_envs")
_PATHS_UNUSED_BY_SWEEPS = frozenset({"cli", "sb3", "plots.py"})
_INSTALL_DIRECTORIES = tuple(
    os.path.join(os.path.realpath(directory), "")
    for directory in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
_RANDOM_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, Random)
_IGNORED_CLASS_ATTRIBUTES = {
    "_abc_impl",
    "__annotate_func__",
    "__annotations_cache__",
    "__dict__",
    "__weakref__",
    "__doc__",
    "__slotnames__",
    "__firstlineno__",
}


@cache
def hash_library(excluded_paths: frozenset[str] = _PATHS_UNUSED_BY_SWEEPS) -> str:
    """Hash the library's sources outside ``excluded_paths``, independently of line endings."""
    root = Path(ringcompass_envs.__file__).parent.parent
    digest = hashlib.sha256()
    for path in (
        path for name in _LIBRARY_PACKAGES for path in sorted((root / name).rglob("*.py"))
    ):
        if not excluded_paths.intersection(path.relative_to(root).parts):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


class Provenance:
    """An incremental hash of values and of every object that is reachable from them.

    Attributes:
        specs: the registered environments that were reached, which workers need too.
        file_hashes: the hash of each file that a setting names, by its path.
        module_globals: for each module that was reached, the global names that are used.
        assigned_names: the globals and attributes that the user's code assigns to.
    """

    def __init__(self, *values: Any) -> None:
        self.specs: dict[str, EnvSpec] = {}
        self.file_hashes: dict[str, str] = {}
        self.module_globals: defaultdict[str, set[str]] = defaultdict(set)
        self.assigned_names: set[str] = set()
        self._digest = hashlib.sha256()
        self._visited: dict[int, tuple[int, Any]] = {}
        self.add(*values)

    def hexdigest(self) -> str:
        return self._digest.hexdigest()[:16]

    def add(self, *values: Any) -> None:
        stack = list(reversed(values))
        while stack:
            value = stack.pop()
            if isinstance(value, bytes):
                self._digest.update(b"%d:" % len(value) + value)
            elif type(value) in (str, int, float, complex, bool, type(None)):
                stack += [repr(value).encode(), *self._discover_spec(value)]
            elif id(value) in self._visited and not isinstance(value, tuple):
                stack.append(b"again %d" % self._visited[id(value)][0])
            else:
                if not isinstance(value, tuple):  # equal tuples may or may not be identical
                    self._visited[id(value)] = len(self._visited), value
                self._record_usage(value)
                stack += reversed(_get_hash_inputs(value))

    def add_env(self, env: gym.Env, settings: dict[str, Any]) -> None:
        """Add a newly created ``env``, and the files that its ``settings`` name."""
        self.add(env.unwrapped, *iter_wrappers(env))
        self.add_files([settings, *(spec.kwargs for spec in self.specs.values())])

    def add_files(self, value: Any) -> None:
        """Add the contents of the files that ``value`` names, also inside lists and dicts."""
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.add_files(item)
        elif isinstance(value, str | os.PathLike):
            path = os.fspath(value)
            if path not in self.file_hashes and os.path.isfile(os.path.expanduser(path)):
                self.file_hashes[path] = hash_file(os.path.expanduser(path))
                self.add(self.file_hashes[path].encode())

    def _record_usage(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self.module_globals[value.__name__].update(_get_user_globals(value))
        elif isinstance(value, type | FunctionType):
            module_name = value.__module__ or "builtins"
            self.module_globals[module_name].add(value.__qualname__.partition(".")[0])
            if isinstance(value, FunctionType) and is_user_module(module_name):
                self.module_globals[module_name].update(_get_global_names(value.__code__))
        elif isinstance(value, CodeType):
            self.assigned_names.update(_get_operands(value, "STORE_GLOBAL", "STORE_ATTR"))

    def _discover_spec(self, value: Any) -> list[Any]:
        """Return the spec of ``value`` in a list, if it is a registered id that is new here."""
        if not isinstance(value, str) or value not in gym.registry or value in self.specs:
            return []
        self.specs[value] = gym.registry[value]
        return [self.specs[value]]


def load_entry_points(spec: EnvSpec) -> dict[str, Any]:
    """Import the entry points of ``spec`` and its wrappers, skipping those that fail."""
    creators = {}
    for name in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
        if isinstance(name, str):
            with suppress(ImportError, gym.error.Error):  # a referenced id may never be created
                creators[name] = load_env_creator(name)
    return creators


def _get_hash_inputs(value: Any) -> list[Any]:
    """Return the values that represent ``value`` in the hash."""
    if isinstance(value, ModuleType):
        return [
            get_package_version(value.__name__) or read_source(value.__name__),
            _get_user_globals(value),
        ]
    if isinstance(value, type | FunctionType):
        return _get_definition_inputs(value)
    if isinstance(value, CodeType):
        imports = [_resolve_import(name) for name in _get_operands(value, "IMPORT_NAME") if name]
        return [value.co_code, value.co_names, value.co_consts, imports]
    if type(value) in (list, tuple):
        return [len(value), *value]
    if type(value) in (set, frozenset):
        return [len(value), *sorted(value, key=repr)]
    if type(value) is dict:
        return [len(value), *(part for pair in value.items() for part in pair)]
    if isinstance(value, np.ndarray):
        return [
            value.dtype.str,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        ]
    return _get_instance_inputs(value)


def _get_instance_inputs(value: Any) -> list[Any]:
    if isinstance(value, _RANDOM_GENERATOR_TYPES):
        return [type(value)]
    if isinstance(value, EnvSpec):
        return [vars(value), load_entry_points(value)]
    if isinstance(value, gym.Wrapper) and get_package_version(type(value).__module__):
        # Its other attributes may be clocks and counters.
        return [type(value), getattr(value, "_saved_kwargs", None), value.observation_space]
    if isinstance(value, gym.Env | gym.Space):
        return [type(value), {k: v for k, v in vars(value).items() if "_np_random" not in k}]
    if isinstance(value, property):
        return [value.fget]
    if hasattr(type(value), "__array__"):  # tensors and tables, whose pickles hold addresses
        with suppress(Exception):
            return [type(value), convert_to_array(value), list(getattr(value, "columns", ()))]
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:  # a handle, a lock or a decorated function
        return [type(value), getattr(value, "__wrapped__", None)]
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [type(value), *reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _get_definition_inputs(value: Any) -> list[Any]:
    package = get_package_version(value.__module__ or "builtins")
    if isinstance(value, type):
        members = (
            {}
            if package
            else {k: v for k, v in vars(value).items() if k not in _IGNORED_CLASS_ATTRIBUTES}
        )
        return [
            value.__qualname__,
            package or [read_source(value.__module__), value.__bases__, members],
        ]
    closure_values = []
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            closure_values.append(cell.cell_contents)
    if package:
        return [value.__qualname__, package, closure_values]
    used_globals = {
        n: value.__globals__[n]
        for n in sorted(_get_global_names(value.__code__) & value.__globals__.keys())
    }
    defaults = (value.__defaults__, value.__kwdefaults__)
    return [read_source(value.__module__), value.__code__, defaults, closure_values, used_globals]


def _get_global_names(code: CodeType) -> set[str]:
    """Return the global names that ``code`` and its nested functions read."""
    names = set(_get_operands(code, "LOAD_GLOBAL", "LOAD_NAME"))
    return names.union(
        *(_get_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _get_operands(code: CodeType, *opnames: str) -> list[str]:
    return [
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in opnames
    ]


def _resolve_import(module_name: str) -> Any:
    """Return the user's module that a function imports when called, or a package's version."""
    if is_user_module(module_name):
        with suppress(Exception):  # the run reports the error, if it executes this import
            return import_module(module_name)
    return get_package_version(module_name) or read_source(module_name)


def convert_to_array(value: Any) -> np.ndarray:
    """Use a time index's integers, since ``np.asarray`` may create a Python object per row."""
    integers = getattr(value, "asi8", None)
    return np.asarray(value if integers is None else integers)


def hash_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_user_globals(module: ModuleType) -> dict[str, Any]:
    members = {} if get_package_version(module.__name__) else vars(module)
    return {name: value for name, value in members.items() if not name.startswith("__")}


def _find_module_file(module: str) -> str | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    with suppress(ImportError, ValueError):
        return getattr(find_spec(module), "origin", None)
    return None


def read_source(module: str) -> bytes:
    """Return the module's file, or nothing for ``__main__``, whose definitions are pickled."""
    path = None if module == "__main__" else _find_module_file(module)
    return Path(path).read_bytes() if path and os.path.isfile(path) else b""


def is_user_module(module: str) -> bool:
    return get_package_version(module) is None


@cache
def get_package_version(module: str) -> str | None:
    """Return the name and version of an installed module's package; None for a user's module."""
    package_name = module.partition(".")[0]
    if package_name in _LIBRARY_PACKAGES or package_name in sys.stdlib_module_names:
        return package_name
    if module == "__main__" or not os.path.realpath(_find_module_file(module) or "").startswith(
        _INSTALL_DIRECTORIES
    ):
        return None
    declared_version = getattr(sys.modules.get(package_name), "__version__", None)
    if declared_version:
        return f"{package_name} {declared_version}"
    versions = [version(name) for name in _get_distributions().get(package_name, ())]
    return f"{package_name} {versions}"


_get_distributions = cache(packages_distributions)
