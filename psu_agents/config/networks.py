"""The registry of networks, by name."""

import re
from typing import Any, NamedTuple

from ringcompass_envs import Questions
from ringcompass_envs.arguments import suggest_names

MAX_SMALL_QUESTIONS = 10


class ThesisDefaults(NamedTuple):
    step_size: float
    hidden_size: int


class NetworkSpec(NamedTuple):
    """A network's structure, and its defaults under the thesis rule.

    Attributes:
        cell: a built-in cell's name, or "" if the network takes a custom one.
        small, large: the defaults up to ``MAX_SMALL_QUESTIONS`` questions, and for more. The large
            step size is divided by the number of questions, since the loss is a sum over them.
    """

    cell: str
    small: ThesisDefaults = ThesisDefaults(0.3, 16)
    large: ThesisDefaults = ThesisDefaults(1.2, 96)
    has_cell: bool = True
    has_predictive_layer: bool = False
    has_feedback: bool = False
    has_action_weights: bool = False
    has_memory: bool = False

    @property
    def default_rule(self) -> str:
        return "windowed" if self.has_action_weights or not self.cell else "thesis"

    def compute_thesis_defaults(self, questions: Questions) -> dict[str, Any]:
        step_size, hidden_size = self.small
        if len(questions) > MAX_SMALL_QUESTIONS:
            step_size = self.large.step_size / len(questions)
            hidden_size = self.large.hidden_size
        if any(question.bounds is None for question in questions):  # no sigmoid damps the gradient
            step_size = min(step_size / 30, 0.01)
        return {"step_size": float(f"{step_size:.2g}"), "hidden_size": hidden_size}


_SRNN = NetworkSpec("srnn", ThesisDefaults(1.0, 32), ThesisDefaults(4.0, 96))
_LSTM = NetworkSpec("lstm", ThesisDefaults(1.0, 32), ThesisDefaults(4.0, 112))

BUILT_IN_NETWORKS = {
    "predictive": NetworkSpec(
        "srnn",
        ThesisDefaults(1.0, 64),
        ThesisDefaults(10.0, 160),
        has_cell=False,
        has_predictive_layer=True,
    ),
    "srnn": _SRNN,
    "psu-srnn": _SRNN._replace(has_feedback=True),
    "lstm": _LSTM,
    "psu-lstm": _LSTM._replace(has_feedback=True),
    "gru": NetworkSpec("gru"),
    "psu-gru": NetworkSpec("gru", has_feedback=True),
    "cpsr": _SRNN._replace(small=ThesisDefaults(2.0, 32), has_predictive_layer=True),
    "action-gru": NetworkSpec("gru", has_action_weights=True),
    "psu-action-gru": NetworkSpec("gru", has_feedback=True, has_action_weights=True),
    "memory": NetworkSpec("gru", has_action_weights=True, has_memory=True),
    "psu-memory": NetworkSpec("gru", has_feedback=True, has_action_weights=True, has_memory=True),
}
CUSTOM_CELL_NETWORKS = {
    "cell": NetworkSpec(""),
    "psu-cell": NetworkSpec("", has_feedback=True),
    "action-cell": NetworkSpec("", has_action_weights=True),
    "psu-action-cell": NetworkSpec("", has_feedback=True, has_action_weights=True),
}
NETWORKS = BUILT_IN_NETWORKS | CUSTOM_CELL_NETWORKS
MEMORY_NETWORKS = [name for name, network in NETWORKS.items() if network.has_memory]
RECOMMENDED = {"windowed": "psu-memory", "thesis": "psu-action-gru"}


def normalize_name(name: Any) -> str:
    return re.sub(r"[\s_–-]+", "-", str(name).strip().lower())


def resolve_network_name(
    name: str | None,
    rule: Any = None,
    has_custom_cell: bool = False,
    has_custom_memory: bool = False,
) -> str:
    """Return the registry's spelling of a name such as ``PSU_LSTM``, or the default's name."""
    key = "recommended" if name is None else normalize_name(name)
    if key == "recommended":
        if has_custom_memory:
            return RECOMMENDED["windowed"]
        if has_custom_cell and name is None:
            return "psu-cell"
        key = RECOMMENDED["thesis" if normalize_name(rule) == "thesis" else "windowed"]
    cell_networks = [*CUSTOM_CELL_NETWORKS, *MEMORY_NETWORKS]
    valid_names = cell_networks if has_custom_cell else BUILT_IN_NETWORKS
    if key not in NETWORKS:
        raise ValueError(f"there is no agent {name!r}. {suggest_names(key, valid_names)}")
    if has_custom_memory and key not in MEMORY_NETWORKS:
        raise ValueError(f"memory= goes with the names {', '.join(MEMORY_NETWORKS)}, not {key}")
    if key not in valid_names:
        remedy = "omit cell=" if has_custom_cell else "pass cell="
        raise ValueError(
            f"cell= goes with the names {', '.join(cell_networks)}; for {key}, {remedy}"
        )
    return key
