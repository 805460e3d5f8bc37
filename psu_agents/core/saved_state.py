"""The saved state of a learner and of a stream, declared once for both backends and the files.

Backends exchange the named tuples below. Files hold them as flat dictionaries of arrays, whose keys
are paths such as ``weights/heads.bias``. The key strings are part of the file format.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.branches import AVERAGED, WINDOW_LENGTH, get_last_branch

type Array = NDArray[Any]
type State = dict[str, Array]
type Shapes = dict[str, tuple[int, ...]]


class WeightState(NamedTuple):
    """One weight tensor. A field that the update rule does not use is ``None``."""

    value: Array
    average: Array | None = None
    adam_mean: Array | None = None  # of the gradient of the loss
    adam_square: Array | None = None
    update_count: Array | None = None

    @property
    def average_or_value(self) -> Array:
        """The values that predictions come from."""
        return self.value if self.average is None else self.average


class LearnerState(NamedTuple):
    weights: dict[str, WeightState]
    schedule: Array | None
    scales: Array | None
    outages: Array | None

    def copy_statistics(self, schedule: Array, scales: Array, outages: Array) -> None:
        """Overwrite each argument with the field of its name, unless that is ``None``."""
        for target, source in zip((schedule, scales, outages), self[1:], strict=True):
            if source is not None:
                target[:] = source


class WindowState(NamedTuple):
    """The timesteps of one branch, from which its activations are recomputed."""

    start: Array  # the network's state before the first timestep
    inputs: Array
    action_indices: Array
    td_targets: Array  # for every timestep but the last
    memory: State  # what the memory module keeps across window boundaries


class StreamState(NamedTuple):
    windows: list[WindowState]  # by branch
    counters: Array
    td_error_traces: Array  # the first row of a ``History``
    cumulants: Array  # its other rows
    losses: Array  # of the averaged and the online branch, in this window
    features: Array
    preactivations: Array | None = (
        None  # of the TD(0) kernel; recomputing them changes the rounding
    )


_WEIGHT_PREFIXES = {
    "value": "weights",
    "average": "average",
    "adam_mean": "adam/mean",
    "adam_square": "adam/square",
    "update_count": "updates",
}
_LEARNER_KEYS = {"schedule": "schedule", "scales": "scales/heads", "outages": "outages/heads"}
_WINDOW_KEYS = {
    "start": "start",
    "inputs": "inputs",
    "action_indices": "slots",
    "td_targets": "lessons",
}
STREAM_KEYS = {
    "counters": "clock",
    "td_error_traces": "sums",
    "cumulants": "cumulants",
    "losses": "losses",
    "features": "features",
    "preactivations": "products",
}
STREAM_PREFIX = "stream"
BRANCH_PREFIXES = ("shown", "online", "practising")


def strip_prefix(state: State, prefix: str) -> State:
    """Return the entries under ``prefix/``, without that prefix."""
    start = f"{prefix}/"
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}


def add_prefix(prefix: str, entries: dict[str, Any]) -> State:
    """Return copies of ``entries`` under ``prefix/``."""
    return {f"{prefix}/{key}": np.array(value) for key, value in entries.items()}


def flatten_learner(learner: LearnerState) -> State:
    state = _copy_fields(learner, _LEARNER_KEYS)
    for name, weight in learner.weights.items():
        state |= _copy_fields(weight, _get_weight_keys(name))
    return state


def unflatten_learner(state: State) -> LearnerState:
    weights = {
        name: WeightState(**_get_fields(state, _get_weight_keys(name)))
        for name in strip_prefix(state, _WEIGHT_PREFIXES["value"])
    }
    return LearnerState(weights, **_get_fields(state, _LEARNER_KEYS))


def flatten_stream(stream: StreamState) -> State:
    state = _copy_fields(stream, STREAM_KEYS)
    for prefix, window in zip(BRANCH_PREFIXES, stream.windows, strict=False):
        state |= add_prefix(prefix, _copy_fields(window, _WINDOW_KEYS) | window.memory)
    return state


def unflatten_stream(state: State) -> StreamState:
    values = _get_fields(state, STREAM_KEYS)
    windows = []
    for prefix in BRANCH_PREFIXES[: get_last_branch(values["counters"]) + 1]:
        window = strip_prefix(state, prefix)
        memory = {key: value for key, value in window.items() if key not in _WINDOW_KEYS.values()}
        windows.append(WindowState(**_get_fields(window, _WINDOW_KEYS), memory=memory))
    return StreamState(windows, **values)


def compute_window_shapes(saved: State, fresh: State, memory_shapes: Shapes) -> Shapes:
    """Return the shapes that the windows of the flat stream ``saved`` must have.

    Args:
        fresh: a new stream of the same learner, which has only an averaged branch.
        memory_shapes: of the memory module's window state.
    """
    counters = saved[STREAM_KEYS["counters"]]
    shapes: dict[str, tuple[int, ...]] = {}
    template = unflatten_stream(fresh).windows[AVERAGED]
    for branch, prefix in enumerate(BRANCH_PREFIXES[: get_last_branch(counters) + 1]):
        if branch == AVERAGED:
            action_indices = saved.get(f"{prefix}/{_WINDOW_KEYS['action_indices']}", ())
            length = max(np.size(action_indices), 1)
        else:
            length = int(counters[WINDOW_LENGTH])
            shapes |= {f"{prefix}/{name}": shape for name, shape in memory_shapes.items()}
        lengths = {"start": len(template.start), "td_targets": length - 1}
        for name, key in _WINDOW_KEYS.items():
            trailing_shape = getattr(template, name).shape[1:]
            shapes[f"{prefix}/{key}"] = (lengths.get(name, length), *trailing_shape)
    return shapes


def is_valid_entry(key: str, values: Array) -> bool:
    """Action indices select weights in the kernels, so they must be non-negative integers."""
    if key.endswith(f"/{_WINDOW_KEYS['action_indices']}"):
        return values.dtype.kind == "i" and values.min() >= 0
    return values.dtype.kind in "biuf"


def _get_weight_keys(name: str) -> dict[str, str]:
    return {field: f"{prefix}/{name}" for field, prefix in _WEIGHT_PREFIXES.items()}


def _copy_fields(record: Any, keys: dict[str, str]) -> State:
    values = {key: getattr(record, name) for name, key in keys.items()}
    return {key: np.array(value) for key, value in values.items() if value is not None}


def _get_fields(state: State, keys: dict[str, str]) -> dict[str, Any]:
    return {name: state.get(key) for name, key in keys.items()}
