"""Decides whether an error is reported as one line or with its traceback."""

import traceback
from collections.abc import Iterable

from gymnasium.error import Error as GymnasiumError

from psu_agents.experiments.sweeps.provenance import is_user_module

_ARGUMENT_ERRORS = (ArithmeticError, GymnasiumError, ImportError, OSError, TypeError, ValueError)


def is_argument_error(error: BaseException, extension_modules: Iterable[str] = ()) -> bool:
    """Return whether ``error`` rejects an argument, so that its message says all that is needed.

    That is not so if it, or an error that caused it, was raised through the user's code.

    Args:
        extension_modules: modules that count as the user's even if they are installed, because the
            user named a learner, cell, wrapper or question function in them.
    """
    # Gymnasium's wrappers are on the stack of every error that an environment raises.
    prefixes = tuple(f"{name}." for name in extension_modules if not name.startswith("gymnasium."))
    cause: BaseException | None = error
    while cause is not None:
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            module_name = frame.f_globals.get("__name__") or "builtins"
            if is_user_module(module_name) or f"{module_name}.".startswith(prefixes):
                return False
        cause = cause.__cause__
    return isinstance(error, _ARGUMENT_ERRORS)


def format_failure(error: BaseException, extension_modules: Iterable[str] = ()) -> str:
    """Return the type and message of ``error``, then its traceback unless an argument caused it."""
    summary = f"{type(error).__name__}: {error}"
    if is_argument_error(error, extension_modules):
        return summary
    return f"{summary}\n{''.join(traceback.format_exception(error)).rstrip()}"
