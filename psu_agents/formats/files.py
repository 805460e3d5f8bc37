"""Atomic file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces ``path`` if the block raises no error."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a directory; pass a file name")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_writable(directory: Path) -> None:
    """Create ``directory`` if needed, and raise ``OSError`` unless it is writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise type(error)(
            f"cannot write to the directory {directory} ({error.strerror}); choose another"
        ) from None
