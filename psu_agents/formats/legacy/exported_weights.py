"""The ``state_dict`` of a network that 0.2.0 exported, which names no settings."""

from typing import Any

from psu_agents.core.saved_state import State


def upgrade_exported_weights(state_dict: State) -> tuple[dict[str, Any], State]:
    """Return the settings that it implies, and its entries that are still in use."""
    if "scales.recent" not in state_dict:  # only weights, which imply nothing
        return {}, state_dict
    is_recent = bool(state_dict["scales.recent"])
    unused = {"scales.recent"} if is_recent else {"scales.recent", "scales.reach"}
    settings = {"head_baseline": "constant", "scales": "recent" if is_recent else "lasting"}
    return settings, {key: values for key, values in state_dict.items() if key not in unused}
