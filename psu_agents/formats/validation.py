"""Validates a saved agent's arrays, since the kernels check no shape or index."""

import numpy as np

from psu_agents.core.branches import (
    AVERAGED,
    COLD_START_STEPS_LEFT,
    COUNTER_COUNT,
    HAS_RESET,
    WINDOW_LENGTH,
)
from psu_agents.core.saved_state import (
    BRANCH_PREFIXES,
    STREAM_KEYS,
    STREAM_PREFIX,
    Array,
    Shapes,
    State,
    compute_window_shapes,
    is_valid_entry,
    strip_prefix,
)
from psu_agents.formats.agents import SavedAgent
from psu_agents.formats.legacy.migrations import migrate_state_from_2


def validate_state(saved: SavedAgent, fresh: State, memory_shapes: Shapes, source: str) -> State:
    """Return the saved state in the current format, or raise if it does not fit.

    Args:
        fresh: the state of a new agent with the same specification.
        memory_shapes: of its memory module's window state.
    """
    state = dict(saved.state)
    config = saved.spec.config
    if saved.format_version <= 2:
        state = migrate_state_from_2(state, fresh, config["hidden_size"])
    counters_key = f"{STREAM_PREFIX}/{STREAM_KEYS['counters']}"
    counters = state.get(counters_key, np.zeros(0))
    if not _are_valid_counters(counters, config.get("window", 0)):
        raise ValueError(f"{source} is damaged: its entry {counters_key!r} does not fit")
    shapes = {key: values.shape for key, values in fresh.items()}
    optional_key = f"{STREAM_PREFIX}/{STREAM_KEYS['preactivations']}"  # torch has none
    if optional_key not in shapes.keys() & state.keys():
        shapes.pop(optional_key, None)
        state.pop(optional_key, None)
    if not counters[HAS_RESET]:
        averaged_prefix = f"{STREAM_PREFIX}/{BRANCH_PREFIXES[AVERAGED]}/"
        state |= {key: values for key, values in fresh.items() if key.startswith(averaged_prefix)}
    streams = strip_prefix(state, STREAM_PREFIX), strip_prefix(fresh, STREAM_PREFIX)
    window_shapes = compute_window_shapes(*streams, memory_shapes)
    shapes |= {f"{STREAM_PREFIX}/{key}": shape for key, shape in window_shapes.items()}
    for key in sorted(shapes.keys() | state.keys()):
        has_shape = key in state and state[key].shape == shapes.get(key)
        if not has_shape or not is_valid_entry(key, state[key]):
            custom = " or ".join(saved.spec.custom.keywords)
            cause = f"was saved with another {custom}" if custom else "is damaged"
            raise ValueError(f"{source} {cause}: its entry {key!r} does not fit")
    return state


def _are_valid_counters(counters: Array, bptt_length: int) -> bool:
    if counters.shape != (COUNTER_COUNT,) or counters.dtype.kind != "i" or counters.min() < 0:
        return False
    length = counters[WINDOW_LENGTH]
    return length <= bptt_length and (length or not counters[COLD_START_STEPS_LEFT])
