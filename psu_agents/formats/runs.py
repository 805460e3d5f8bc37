"""A directory of finished runs, one file each, named by the hash of the run's configuration.

A file is one line of JSON, which is all that a table needs, and then the curves as an ``.npz``.
"""

import hashlib
import io
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psu_agents.formats.archives import read_arrays
from psu_agents.formats.files import atomic_write, check_writable
from psu_agents.formats.legacy.migrations import Json, add_implied_run_settings, migrate_run_from_1

FORMAT = 2

ALL_QUESTIONS = ""
"""The name of the curve over all questions, as opposed to those of the groups."""

type Curves = dict[str, NDArray[np.float64]]


class Record(NamedTuple):
    """One run. In a sweep, its outcome's ``status`` is "done", "diverged" or "failed"."""

    configuration: Json
    outcome: Json
    curves: Curves | None = None  # None while they are only on disk


class DamagedRunError(ValueError):
    """A file that is not an intact stored run."""


def hash_json(data: Json) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


class Store:
    """Reads and writes the run files in ``directory``, by key.

    With ``is_sweep``, a configuration gets the agent settings that its version implied.
    """

    def __init__(self, directory: str | PathLike[str], *, is_sweep: bool = True) -> None:
        self.directory = Path(directory).expanduser()
        self._is_sweep = is_sweep
        self._paths: dict[str, Path] = {}

    def write_record(self, key: str, record: Record) -> None:
        curves = record.curves or {}
        header = {"format": FORMAT, **record._asdict(), "curves": list(curves)}
        archive = io.BytesIO()
        np.savez(archive, *curves.values())
        with atomic_write(self._get_path(key)) as file:
            file.write(json.dumps(header | {"checksum": hash_json(header)}).encode() + b"\n")
            file.write(archive.getvalue())

    def read_completed(self, keys: Iterator[str]) -> dict[str, Record]:
        """Return the intact runs among ``keys``, without curves.

        Raises ``OSError`` if any is missing and the directory is not writable.
        """
        records = {}
        file_names = {path.name for path in self.directory.glob("*.run")}
        has_missing_runs = False
        for key in keys:
            if f"{key}.run" in file_names and (record := self.read_record(key)):
                records[key] = record._replace(curves=None)
            else:
                has_missing_runs = True
        if has_missing_runs:
            check_writable(self.directory)
        return records

    def read_all(self) -> dict[str, Record]:
        """Return each run once, whatever its file names. Other files are skipped with a warning."""
        records = {}
        foreign_file_errors = []
        for path in sorted(self.directory.glob("*.run"), key=lambda path: (len(path.name), path)):
            try:
                key, record = _read_header(path, self._is_sweep)
            except DamagedRunError as error:
                if re.fullmatch("[0-9a-f]{32}", path.stem):
                    raise
                foreign_file_errors.append(error)
                continue
            if key not in records:
                records[key] = record
                self._paths[key] = path
        for foreign_file_error in foreign_file_errors:
            if not records:
                raise foreign_file_error
            warnings.warn(f"passed over: {foreign_file_error}", stacklevel=3)
        return dict(sorted(records.items()))

    def read_curves(self, key: str) -> Curves:
        with _open_run_file(self._get_path(key)) as (header, file):
            arrays = read_arrays(file.read())
            return {name: arrays[f"arr_{i}"] for i, name in enumerate(header["curves"])}

    def read_record(self, key: str) -> Record | None:
        """Return the run with its curves, or None if its file is missing or damaged."""
        try:
            stored_key, record = _read_header(self._get_path(key), self._is_sweep)
            curves = self.read_curves(key)
        except DamagedRunError, FileNotFoundError:
            return None
        return record._replace(curves=curves) if stored_key == key else None

    def _get_path(self, key: str) -> Path:
        return self._paths.get(key) or self.directory / f"{key}.run"


def _read_header(path: Path, is_sweep: bool) -> tuple[str, Record]:
    """Return a file's key, and its record without curves."""
    with _open_run_file(path) as (header, _):
        configuration = header["configuration"]
        key = hash_json(configuration)
        if header["format"] == 1:  # its name is the only checksum that it has
            if re.fullmatch("[0-9a-f]{32}", path.stem) and path.stem != key:
                raise ValueError("the configuration's hash differs from the file name")
            configuration = migrate_run_from_1(configuration)
        if is_sweep:
            configuration = add_implied_run_settings(configuration)
        return key, Record(configuration, dict(header["outcome"]))


@contextmanager
def _open_run_file(path: Path) -> Iterator[tuple[Json, Any]]:
    """Yield the verified header and the file, positioned at the curves."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline())
            if (version := header["format"]) <= FORMAT:
                checksum = header.pop("checksum", None)
                if (version, checksum) != (1, None) and checksum != hash_json(header):
                    raise ValueError("the checksum differs")
                yield header, file
                return
    except FileNotFoundError, PermissionError:
        raise
    except Exception as error:  # a damaged archive can raise almost anything
        raise DamagedRunError(
            f"{path} is damaged or is not a stored run. Delete it, or run the sweep again, which "
            "computes what is missing."
        ) from error
    raise ValueError(f"{path} has format {version}; upgrade ringcompass to read it")
