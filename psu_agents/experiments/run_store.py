"""A store for results that do not come from a sweep, in the file format of the sweeps."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psu_agents.experiments.sweeps.provenance import Provenance, hash_library
from psu_agents.formats.runs import Curves, Json, Record, Store, hash_json


class StoredRun(NamedTuple):
    """What ``RunStore.write`` stored. In the JSON dicts, tuples have become lists."""

    configuration: Json
    outcome: Json
    curves: Curves


class RunStore:
    """A directory with one file per run, named by the hash of the run's configuration."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self._store = Store(directory, is_sweep=False)

    def read(self, configuration: Json) -> StoredRun | None:
        """Return the run with this configuration, or None if its file is missing or damaged."""
        record = self._store.read_record(hash_json(_normalize_json("configuration", configuration)))
        if record is None:
            return None
        return StoredRun(record.configuration, record.outcome, record.curves or {})

    def write(self, configuration: Json, outcome: Json, curves: Mapping[str, ArrayLike]) -> None:
        """Store a run atomically, replacing any with the same configuration.

        Args:
            configuration: a JSON dict of all that determines the result; see ``hash_code``.
            outcome: a JSON dict.
            curves: one-dimensional numeric arrays, by name.
        """
        configuration = _normalize_json("configuration", configuration)
        arrays = {name: np.asarray(curve) for name, curve in curves.items()}
        for name, array in arrays.items():
            if not isinstance(name, str) or array.ndim != 1 or array.dtype.kind not in "biuf":
                raise ValueError(
                    f"curves must map strings to 1-D numeric arrays, but curves[{name!r}] has "
                    f"shape {array.shape} and dtype {array.dtype}"
                )
        record = Record(configuration, _normalize_json("outcome", outcome), arrays)
        self._store.write_record(hash_json(configuration), record)


def hash_code(*objects: Any) -> str:
    """Return a hash of this library's sources and of the code that ``objects`` refer to.

    The user's functions, classes and modules are followed through all their references. An
    installed package that is reached counts by its name and version.
    """
    return Provenance(hash_library(excluded_paths=frozenset()), *objects).hexdigest()


def _normalize_json(name: str, data: Json) -> Json:
    """Return ``data`` as it is read back from a file, so that both have the same hash."""
    if not isinstance(data, dict):
        raise TypeError(f"{name} must be a dict, not {data!r:.80}")
    try:
        return json.loads(json.dumps(data))
    except TypeError as error:
        raise TypeError(f"{name} must hold only JSON values: {error}") from None
