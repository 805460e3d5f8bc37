"""Recovery of a table's column names from the names of its default questions."""

from typing import Any

from ringcompass_envs import Observation, Questions


def infer_column_names(questions: Questions) -> tuple[str, ...] | None:
    """Return the column names behind the default questions of a ``Series``, or else None.

    Those questions are named ``column@discount``, with one for each column at each discount.
    """
    names: dict[int, str] = {}
    for question in questions:
        cumulant: Any = question.cumulant
        if not isinstance(cumulant, Observation) or not isinstance(question.discount, float):
            return None
        name, _, suffix = question.name.rpartition("@")
        if suffix != f"{question.discount:g}" or not name:
            return None
        if names.setdefault(cumulant.index, name) != name or name.startswith("observation["):
            return None
    is_complete = names.keys() == set(range(len(names))) and len(set(names.values())) == len(names)
    return tuple(names[index] for index in range(len(names))) if is_complete else None
