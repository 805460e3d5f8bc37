"""Numba's disk cache, with a key that covers all sources. A cache error costs only time."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import escape
from importlib import import_module
from inspect import getfile
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from filelock import FileLock

from psu_agents.kernels.simd.structs import StructType

_PACKAGES = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)
_LOCK_TIMEOUT_SECONDS = 600

_dispatchers: list[Any] = []  # compiled code lives only as long as its dispatcher


def get_target() -> tuple[str, str, str]:
    """The platform, the processor and its features, for which Numba compiles."""
    name = numba.config.CPU_NAME
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvm.get_host_cpu_features().flatten() if numba.config.ENABLE_AVX else ""
    return llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features


def compute_key(function: Callable[..., Any], signature: tuple[Any, ...]) -> str:
    """Hash all that a kernel's code depends on. Numba's key covers only the kernel's own file.

    That is what its module imports, and the methods of the classes in its signature.
    """
    modules = frozenset({"psu_agents.kernels", function.__module__, *_iter_modules(signature)})
    return hashlib.sha256(f"{_hash_sources(modules)}{signature}".encode()).hexdigest()[:20]


def _iter_modules(argument_types: Iterable[Any]) -> Iterator[str]:
    for argument_type in argument_types:
        if isinstance(argument_type, StructType):
            yield argument_type.instance_class.__module__
            yield from _iter_modules(argument_type.fields.values())


def compile_cached(
    create_dispatcher: Callable[[], Any], signature: tuple[Any, ...], is_slow: bool
) -> Any:
    """The entry point of a kernel, from the cache if its checksum is valid.

    Processes that need the same kernel wait for the first of them to compile it.
    """
    kernel = create_dispatcher()
    try:
        kernel.enable_caching()
        checksum_path = Path(kernel.stats.cache_path, f"{kernel.py_func.__qualname__}.sha256")
        with FileLock(checksum_path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS):
            if _is_checksum_valid(checksum_path):
                kernel.compile(signature)
            else:
                for path in _list_cache_files(checksum_path):  # Numba would run damaged code
                    path.unlink(missing_ok=True)
                _compile_kernel(kernel, signature, is_slow)
            if kernel.stats.cache_misses:
                checksum_path.write_bytes(_compute_checksum(checksum_path))
    except OSError, RuntimeError:  # the disk is full, or no directory is writable
        if not kernel.signatures:
            _compile_kernel(kernel := create_dispatcher(), signature, is_slow)
    _dispatchers.append(kernel)
    return kernel.compile(signature)


def _compile_kernel(kernel: Any, signature: tuple[Any, ...], is_slow: bool) -> None:
    if is_slow:
        _announce_compilation()
    kernel.compile(signature)


@cache
def _announce_compilation() -> None:
    logging.getLogger("psu_agents").warning(
        "psu_agents is compiling its kernels for this processor. Later runs load them from a cache."
    )


def _list_cache_files(checksum_path: Path) -> list[Path]:
    return sorted(checksum_path.parent.glob(f"*.{escape(checksum_path.stem)}-*.nb[ic]"))


def _is_checksum_valid(checksum_path: Path) -> bool:
    return checksum_path.exists() and checksum_path.read_bytes() == _compute_checksum(checksum_path)


def _compute_checksum(checksum_path: Path) -> bytes:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in _list_cache_files(checksum_path))
    ).digest()


@cache
def _hash_sources(modules: frozenset[str]) -> str:
    digest = hashlib.sha256(
        repr((get_target(), numba.config.BOUNDSCHECK, numba.__version__)).encode()
    )
    sources = {}
    pending = [Path(getfile(import_module(module))) for module in modules]
    while pending:
        if (path := pending.pop()) not in sources:
            with suppress(FileNotFoundError, NotADirectoryError):  # not a module of ours
                sources[path] = path.read_text(encoding="utf-8")
                pending += _iter_imported_paths(sources[path])
    for path in sorted(sources):
        digest.update(sources[path].encode())
    return digest.hexdigest()


def _iter_imported_paths(source: str) -> Iterator[Path]:
    """The files that a source's imports may refer to."""
    for module, names in _IMPORT.findall(source):
        if module.startswith(("psu_agents", "ringcompass_envs")):
            module_path = _PACKAGES.joinpath(*module.split("."))
            yield module_path.with_suffix(".py")
            if module_path.is_dir():
                yield module_path / "__init__.py"
                yield from (module_path / f"{name}.py" for name in re.findall(r"\w+", names))
