"""Checks that a run uses the data and code that its key was computed from.

The calling process computes each key, but a worker opens the files and imports the user's modules
itself, later and possibly on another machine. The ``code`` hash cannot be recomputed there, because
it also covers mutable state. Planning therefore records a ``Manifest`` of the parts that must be
equal in every process.
"""

import hashlib
import operator
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from psu_agents.experiments.sweeps.provenance import (
    Provenance,
    convert_to_array,
    get_package_version,
    hash_file,
    is_user_module,
    read_source,
)
from psu_agents.inputs.environments import iter_wrappers

# An attribute that is an unseeded coin flip stays equal this often with probability 1e-6.
_RECREATION_COUNT = 20
_MAX_DEPTH = 8
_SOURCE_HASH_ATTRIBUTE = "__ringcompass_source_hash__"


class InputMismatchError(ValueError):
    """A run's data or code differ from those that the sweep was planned with."""


class Manifest(NamedTuple):
    """What a run's inputs were when the sweep was planned. All but the versions are hashes."""

    files: dict[str, str]  # by path, as the user wrote it
    package_versions: dict[str, str | None]  # by module name
    sources: dict[str, str]  # by the name of a user's module
    module_members: dict[tuple[str, str], str]  # by module name and dotted name within the module
    env_attributes: dict[str, str]


def build_manifest(provenance: Provenance) -> Manifest:
    """Record the files and modules that ``provenance`` reached."""
    manifest = Manifest(provenance.file_hashes, {}, {}, {}, {})
    for name, global_names in provenance.module_globals.items():
        if not is_user_module(name):
            manifest.package_versions[name] = get_package_version(name)
        elif name != "__main__" and (module := sys.modules.get(name)):
            manifest.sources[name] = hashlib.sha256(read_source(name)).hexdigest()
            for path, value in _iter_members(module, global_names):
                if path.rpartition(".")[2] not in provenance.assigned_names:  # not a counter
                    manifest.module_members[name, path] = _hash_value(value)
    return manifest


def merge_manifests(first: Manifest, second: Manifest) -> Manifest:
    return Manifest(*map(operator.or_, first, second, strict=True))


def verify_files(manifest: Manifest) -> None:
    for path, expected_hash in manifest.files.items():
        absolute_path = os.path.abspath(os.path.expanduser(path))
        exists = os.path.isfile(absolute_path)
        if not exists or hash_file(absolute_path) != expected_hash:
            problem = "differs from the file that the sweep was planned with"
            raise InputMismatchError(
                f"{absolute_path} {problem if exists else 'does not exist'}. Every worker needs "
                f"the caller's {path!r} at that path, unchanged until the sweep ends."
            )


def verify_modules(manifest: Manifest) -> None:
    """Compare the modules that this worker has imported. Other code was sent to it by value."""
    for name in manifest.package_versions.keys() & sys.modules.keys():
        actual = get_package_version(name)
        expected = manifest.package_versions[name]
        if actual != expected:
            raise InputMismatchError(
                f"the worker has {actual or f'a local copy of {name}'} and the caller has "
                f"{expected}. Install the same version on both."
            )
    for name in manifest.sources.keys() & sys.modules.keys():
        if _hash_imported_source(sys.modules[name]) != manifest.sources[name]:
            raise InputMismatchError(
                f"the worker's module {name!r} differs from the caller's. Give every worker the "
                "same file, do not edit it during a sweep, and restart Dask workers after an edit."
            )
    for (name, path), expected_hash in manifest.module_members.items():
        if (module := sys.modules.get(name)) is not None:
            members = dict(_iter_members(module, {path.partition(".")[0]}))
            if path not in members or _hash_value(members[path]) != expected_hash:
                raise InputMismatchError(
                    f"{name}.{path} differs between the worker and the caller. Restart Python and "
                    "any Dask workers after editing a module, and pass a value that changes at "
                    "run time as a setting."
                )


def verify_env(manifest: Manifest, env: gym.Env, create_env: Callable[[], gym.Env]) -> None:
    """Compare the attributes of the new ``env``, which hold whatever its constructor has read.

    An attribute may differ if it is not a function of the inputs: if it varies between calls of
    ``create_env`` (a random map, a timestamp), or is a mutable object that all instances share.
    """
    attributes = _get_env_attributes(env)
    hashes = hash_env_attributes(env)
    mismatched = {
        name
        for name in hashes.keys() & manifest.env_attributes.keys()
        if hashes[name] != manifest.env_attributes[name]
    }
    for _ in range(_RECREATION_COUNT):
        if not mismatched:
            break
        with create_env() as other_env:
            others = _get_env_attributes(other_env)
            mismatched = {
                name
                for name in mismatched
                if _hash_value(others.get(name)) == hashes[name]
                and (others.get(name) is not attributes[name] or _is_constant(attributes[name]))
            }
    if mismatched:
        raise InputMismatchError(
            f"{', '.join(sorted(mismatched))} differs from its value when the sweep was planned. "
            f"Check that the files that the environment reads from {os.getcwd()} are the caller's "
            "and are unchanged."
        )


def _get_env_attributes(env: gym.Env) -> dict[str, Any]:
    """Return the attributes of the unwrapped ``env`` and of the user's wrappers around it."""
    wrappers = [wrapper for wrapper in iter_wrappers(env) if is_user_module(wrapper.__module__)]
    return {
        f"{type(layer).__name__}.{name}": value
        for layer in (env.unwrapped, *wrappers)
        for name, value in vars(layer).items()
    }


def hash_env_attributes(env: gym.Env) -> dict[str, str]:
    return {name: _hash_value(value) for name, value in _get_env_attributes(env).items()}


def _iter_members(module: ModuleType, names: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the constants and bytecode of the globals ``names``, and of their class attributes."""
    # An import hook such as pytest's rewrites bytecode in the calling process only.
    has_standard_bytecode = type(module.__loader__) is SourceFileLoader
    for name in names & vars(module).keys():
        value = vars(module)[name]
        members = {name: value}
        if isinstance(value, type) and value.__module__ == module.__name__:
            members = {f"{name}.{key}": member for key, member in vars(value).items()}
        for path, member in members.items():
            if "__annotat" in path:  # filled in when annotations are first read
                continue
            if _is_constant(member):
                yield path, member
            elif isinstance(member, FunctionType) and has_standard_bytecode:
                defaults = [*(member.__defaults__ or ()), *(member.__kwdefaults__ or {}).values()]
                if member.__globals__ is vars(module):
                    yield path, (member.__code__, [*filter(_is_constant, defaults)])


def _is_constant(value: Any) -> bool:
    """Lists, dicts and other objects are excluded: they are often caches or logs."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | bytes | int | float | None) or hasattr(type(value), "__array__")


def _hash_value(value: Any) -> str:
    """Hash the data in ``value`` so that equal data give equal hashes in every process."""
    digest = hashlib.sha256()
    visited: dict[int, Any] = {}
    stack = [(value, 0)]
    while stack:
        item, depth = stack.pop()
        if isinstance(item, str) and os.path.isabs(item):  # machines differ in their directories
            continue
        if isinstance(item, str | bytes | int | float | None):
            digest.update(f"{item!r},".encode())
        elif type(item) is np.ndarray and item.dtype != object:
            digest.update(str(item.shape).encode() + item.tobytes())
        elif depth < _MAX_DEPTH and id(item) not in visited:
            children = _get_children(item)
            if children and not isinstance(item, tuple | frozenset | CodeType):
                visited[id(item)] = item
            stack += [(child, depth + 1) for child in children]
    return digest.hexdigest()


def _get_children(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(_hash_value, value))
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda pair: _hash_value(pair[0]))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if hasattr(type(value), "__array__"):
        try:
            array = convert_to_array(value)
        except RuntimeError, TypeError, ValueError:  # such as a tensor that requires grad
            return []
        return [array.tolist() if array.dtype == object else array]
    if is_user_module(type(value).__module__) and not isinstance(value, gym.Env):
        return [getattr(value, "__dict__", None)]
    return []


def _hash_imported_source(module: ModuleType) -> str:
    """Hash the file once per import, since a later edit does not change the imported code."""
    spec, source_hash = vars(module).get(_SOURCE_HASH_ATTRIBUTE, (None, None))
    if source_hash is None or spec is not module.__spec__:  # a reload replaces the spec
        source_hash = hashlib.sha256(read_source(module.__name__)).hexdigest()
        setattr(module, _SOURCE_HASH_ATTRIBUTE, (module.__spec__, source_hash))
    return source_hash
