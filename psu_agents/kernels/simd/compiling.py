"""How kernels are compiled and called."""

from collections.abc import Callable
from functools import cache, partial, wraps
from inspect import getmembers, isfunction
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import overload, overload_method, register_jitable

from psu_agents.kernels.simd import caching
from psu_agents.kernels.simd.linking import FunctionCompiler, KernelCompiler
from psu_agents.kernels.simd.structs import StructType, get_type, is_named_tuple, pack_struct

if numba.config.DISABLE_JIT:
    raise ImportError(
        "NUMBA_DISABLE_JIT is set, and the kernels of psu_agents exist only in compiled form. "
        "Unset it for this process."
    )

# Kernels allocate nothing, so they do without Numba's reference counts.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SUBROUTINE = {**OPTIONS, "no_cpython_wrapper": True, "pipeline_class": FunctionCompiler}
INLINE = {**_SUBROUTINE, "forceinline": True}

type Function = Callable[..., Any]

inline: Callable[[Function], Function] = register_jitable(**INLINE)
"""For the functions that kernels call. Python can call those that use no SIMD vectors."""

subroutine: Callable[[Function], Function] = register_jitable(**_SUBROUTINE)
"""The same for a large function, which compiles sooner if it is not inlined."""


def register_overload(function: Function, compiled: Function) -> None:
    """Let kernels call ``compiled`` wherever they call ``function``."""
    overload(function, strict=False, jit_options=INLINE)(lambda *_: lambda *xs: compiled(*xs))


def kernel_interface[T: type](interface: T) -> T:
    """Let kernels call the methods of a protocol on any NamedTuple that implements them.

    The implementation is chosen at compile time, from the tuple's class. A method name must be
    unique among all interfaces.
    """

    def register_method(name: str, declaration: Function) -> None:
        @overload_method(StructType, name, strict=False, jit_options=INLINE)
        @wraps(declaration)  # Numba reads the signature
        def find_implementation(self: Any, *_: Any) -> Any:
            return getattr(self.instance_class, name, None)

    for name, declaration in getmembers(interface, isfunction):
        if not name.startswith("_"):
            register_method(name, declaration)
    return interface


class BoundKernel:
    """A kernel with its first arguments bound, for low call overhead.

    Finding the types of the arguments takes microseconds. Here it is done once, so every call must
    have the types of the first. A bound NamedTuple is passed as a ``StructType``.

    Args:
        is_slow: whether it takes so long to compile that the user is told.
    """

    def __init__(self, function: Function, *bound_arguments: Any, is_slow: bool = False) -> None:
        self._is_slow = is_slow
        self._function = function
        self._bound_arguments = bound_arguments
        self._structs: list[Any] = []  # the kernel has only their addresses

    def call(self, *rest: Any) -> Any:
        signature = *map(get_type, self._bound_arguments), *map(numba.typeof, rest)
        entry_point = _get_entry_point(self._function, signature, self._is_slow)
        vars(self)["call"] = partial(
            entry_point, *map(self._convert_argument, self._bound_arguments)
        )
        return self.call(*rest)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not keep the addresses of this one's arrays."""
        return {name: x for name, x in vars(self).items() if name != "call"} | {"_structs": []}

    def _convert_argument(self, argument: Any) -> Any:
        if not is_named_tuple(argument):
            return argument
        self._structs.append(np.frombuffer(pack_struct(argument), np.int64).copy())
        return self._structs[-1].ctypes.data


@cache
def _get_entry_point(function: Function, signature: tuple[Any, ...], is_slow: bool) -> Function:
    """Each signature is a kernel with cache files of its own, because processes that add
    different signatures to one file at once can corrupt its index."""
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{caching.compute_key(function, signature)}"
    options = OPTIONS | {"nogil": True, "pipeline_class": KernelCompiler}
    return caching.compile_cached(partial(numba.njit, copy, **options), signature, is_slow)
