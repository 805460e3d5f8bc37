"""Conversion between the user's classes or functions and their ``module:name`` strings."""

import os
import sys
from functools import partial, reduce
from importlib import import_module
from typing import Any

from ringcompass_envs.arguments import suggest_names


def add_working_directory_to_path() -> None:
    """Append it to ``sys.path``, so installed packages take precedence. Workers inherit it."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def is_custom_agent(agent: Any) -> bool:
    return callable(agent) or ":" in str(agent)


def import_object(reference: Any) -> Any:
    """Import the object that ``"module:name"`` refers to. A non-string is returned unchanged."""
    if not isinstance(reference, str):
        return reference
    module_name, _, name = reference.strip().rpartition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in [*module_name.split("."), name.partition(".")[0]]):
        raise ValueError(
            f"expected module:Name, such as mine:Learner for mine.py, not {reference!r}"
        )
    add_working_directory_to_path()
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):  # an import in the module failed
            raise
        raise ModuleNotFoundError(
            f"{reference} cannot be imported: {error}. Install it, or put it in {os.getcwd()}."
        ) from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public_names = [member for member in dir(module) if not member.startswith("_")]
        raise ValueError(
            f"{module_name} has no {name!r}. {suggest_names(name, public_names)}"
        ) from None


def get_definition(factory: Any) -> Any:
    """Return the class or function behind a callable, which may be a partial or an instance."""
    if isinstance(factory, partial):
        return get_definition(factory.func)
    return factory if hasattr(factory, "__qualname__") else type(factory)


def format_reference(factory: Any) -> str:
    """Return ``"module:name"``, or the name alone for a definition in the running script."""
    definition = get_definition(factory)
    return f"{definition.__module__}:{definition.__name__}".removeprefix("__main__:")
