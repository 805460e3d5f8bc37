"""Converts saved agents and stored runs from each earlier format to the next."""

import hashlib
from typing import Any

import numpy as np

from psu_agents.core.saved_state import State, add_prefix, strip_prefix
from psu_agents.core.scales import OFFSET, SAMPLE_COUNT, SCALE_ROWS, SLOPE, VARIANCE

type Json = dict[str, Any]


def migrate_config_from_1(config: Json) -> Json:
    """Add the values that were in force before these were settings."""
    windowed = {"adaptation": 0.0, "step_limit": 0.0} if "window" in config else {}
    return config | {"scales": "recent"} | windowed


def migrate_agent_from_1(header: Json, old: State) -> tuple[Json, State]:
    steps = old["clock"][0]
    _, is_learning = old["agent/status"]
    head_scales = np.zeros((SLOPE, len(old["targets/count"])))
    head_scales[[OFFSET, VARIANCE, SAMPLE_COUNT]] = [
        old[f"targets/{name}"] for name in ("offset", "variance", "count")
    ]
    unchanged_prefixes = "weights", "average", "adam", "updates"
    weights = {key: value for key, value in old.items() if key.startswith(unchanged_prefixes)}
    statistics = {
        "schedule": np.array([steps, steps, 0, 0], np.float64),
        "scales/heads": head_scales,
        "scales/inputs": np.pad(old["agent/moments"], [(0, 5), (0, 0)]),
        "ledger/counts": old["agent/counts"],
        "ledger/usual": old["agent/predictions"][1:],
        "ledger/reach": old["agent/reach"],
        "learning": np.array(is_learning),
    }
    stream = _migrate_stream_from_1(old, is_windowed="window" in header["config"])
    identity = hashlib.sha256(b"".join(weights[key].tobytes() for key in sorted(weights)))
    header = header | {
        "config": migrate_config_from_1(header["config"]),
        "identity": identity.hexdigest()[:12],
    }
    return header, weights | statistics | add_prefix("stream", stream)


def _migrate_stream_from_1(old: State, is_windowed: bool) -> State:
    _, window_length, steps_since_start, cold_start_steps = old["clock"]
    is_in_episode, _ = old["agent/status"]
    counters = [window_length > 0, window_length * is_windowed, steps_since_start, cold_start_steps]
    stream = {
        "clock": np.array(counters, np.int64),
        "sums": np.zeros(len(old["targets/count"])),
        "losses": np.zeros(2),
        "features": old["hidden"],
        "observation": old["agent/observation"],
        "ended": np.array(not is_in_episode),
        "latest": old["agent/predictions"][0],
    }
    if "products" in old and window_length:
        stream["products"] = old["products"]
    window_numbers = {"shown": 1 if "window1/start" in old else 0}
    window_numbers |= {"online": 0, "practising": 2} if is_windowed else {}
    for branch, number in window_numbers.items():
        window = strip_prefix(old, f"window{number}").items()
        stream |= add_prefix(branch, {key.replace("terms", "lessons"): v for key, v in window})
    return stream


def migrate_state_from_2(old: State, fresh: State, hidden_size: int) -> State:
    """``fresh`` is the state of a new agent with the same settings, whose added entries are 0."""
    state = old | {
        key: fresh[key] for key in ("outages/inputs", "outages/heads", "stream/cumulants")
    }
    if "scales/heads" in old:
        state["scales/heads"] = np.pad(old["scales/heads"], [(0, SCALE_ROWS - SLOPE), (0, 0)])
    if "ledger/reach" not in fresh:
        state.pop("ledger/reach", None)
    if "stream/last_action" in fresh and "stream/features" in old:
        action = slice(hidden_size, hidden_size + len(fresh["stream/last_action"]))
        state["stream/last_action"] = old["stream/features"][action]
        state["stream/features"] = np.delete(old["stream/features"], action)
    return state


def migrate_run_from_1(configuration: Json) -> Json:
    """Nothing is known of the code behind such a run, except that it was the first release's."""
    return configuration | {"agent": migrate_config_from_1(configuration["agent"]), "code": "0.1.0"}


def add_implied_run_settings(configuration: Json) -> Json:
    """Runs of a built-in learner from before ``head_baseline`` existed had a constant one."""
    agent = configuration["agent"]
    is_missing = "scales" in agent and "head_baseline" not in agent
    return configuration | {"agent": agent | ({"head_baseline": "constant"} if is_missing else {})}
