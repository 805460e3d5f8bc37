"""The sources of a run's true values: a world's table, or an environment's ``info``."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.inputs.environments import Env, find_world, get_sub_envs, is_unaltered
from ringcompass_envs import Questions, solve

type ValueTable = NDArray[np.float64]

type TrueValues = tuple[ValueTable, NDArray[np.intp]]
"""A ``[row, question]`` table of true values, and each step's row in it."""

INCOMPLETE_GVF_VALUES = 'info must hold "gvf_values" on every step, or on none'


class Oracle(Protocol):
    def read_info(self, info: dict[str, Any]) -> Any:
        """Return a copy of the data that determines one step's true values, or None if absent."""

    def read_batch(self, info: dict[str, Any], env_indices: NDArray[np.intp]) -> Any:
        """Return ``read_info`` for the sub-environments ``env_indices`` of a vector's ``info``."""
        return self.read_info(info)[env_indices]

    def get_true_values(self, outputs: NDArray[Any]) -> TrueValues:
        """Convert the stacked outputs of ``read_info`` to true values."""


class StateOracle(Oracle):
    """Looks up a deterministic world's true values by its state."""

    def __init__(self, table: ValueTable) -> None:
        self.table = table

    def read_info(self, info: dict[str, Any]) -> Any:
        return info["state"]

    def get_true_values(self, outputs: NDArray[Any]) -> TrueValues:
        return self.table, outputs.astype(np.intp)


class BeliefOracle(Oracle):
    """A stochastic world's true values given the history: Σ_s belief(s) v(s)."""

    def __init__(self, table: ValueTable) -> None:
        self.table = table

    def read_info(self, info: dict[str, Any]) -> Any:
        if self.table.ndim == 2:
            return info["belief"].dot(self.table)
        return np.einsum("...s,...sq->...q", info["belief"], self.table[info["symbol"]])

    def get_true_values(self, outputs: NDArray[Any]) -> TrueValues:
        return outputs, np.arange(len(outputs), dtype=np.intp)


class InfoOracle(Oracle):
    """Reads ``questions``, a subset of ``env_questions``, from ``info["gvf_values"]``."""

    def __init__(self, env_questions: Questions, questions: Questions) -> None:
        self._question_count = len(env_questions)
        self._columns = [env_questions.position(name) for name in questions.names]

    def read_info(self, info: dict[str, Any]) -> Any:
        values = info.get("gvf_values")
        if values is None:
            return None
        array = np.array(values, np.float64, ndmin=1)
        if array.shape != (self._question_count,):
            raise ValueError(
                f'info["gvf_values"] has the shape {np.shape(values)}; it must hold one answer for '
                f"each of the environment's {self._question_count} questions"
            )
        return array

    def read_batch(self, info: dict[str, Any], env_indices: NDArray[np.intp]) -> Any:
        """Gymnasium stacks arrays and numbers, but keeps lists and tuples in an object array."""
        has_values = info["_gvf_values"][env_indices] if "gvf_values" in info else np.False_
        if not has_values.any():
            return None
        if not has_values.all():
            raise ValueError(INCOMPLETE_GVF_VALUES)
        outputs = [self.read_info({"gvf_values": row}) for row in info["gvf_values"][env_indices]]
        return None if any(output is None for output in outputs) else outputs

    def get_true_values(self, outputs: NDArray[Any]) -> TrueValues:
        if not np.isfinite(table := outputs.take(self._columns, axis=1)).all():
            raise ValueError('info["gvf_values"] must be finite on every step, and was not')
        return table, np.arange(len(table), dtype=np.intp)


def find_oracle(env: Env, questions: Questions, behaviour: BehaviourPolicy) -> Oracle | None:
    """Return an oracle that is guaranteed to be exact for this run, or None."""
    sub_envs = get_sub_envs(env)
    if not sub_envs or not is_unaltered(env, sub_envs, questions):
        return None
    depends_on_behaviour = any(question.follows_behaviour for question in questions)
    if (world := find_world(sub_envs)) is None:
        return _find_info_oracle(
            sub_envs, questions, behaviour.is_uniform or not depends_on_behaviour
        )
    if depends_on_behaviour and behaviour.action_probs is None:
        return None
    is_default_behaviour = not depends_on_behaviour or np.allclose(
        behaviour.action_probs or (), world.behaviour, 0, 1e-12
    )
    oracle_class = BeliefOracle if world.world.is_stochastic else StateOracle
    if is_default_behaviour and questions == world.questions:
        return oracle_class(world.answers)
    return oracle_class(solve(world.world, questions, behaviour.action_probs))


def _find_info_oracle(
    sub_envs: list[Any], questions: Questions, is_behaviour_valid: bool
) -> InfoOracle | None:
    env_questions, *others = (getattr(sub_env.unwrapped, "questions", None) for sub_env in sub_envs)
    if (
        not is_behaviour_valid
        or not isinstance(env_questions, Questions)
        or any(other != env_questions for other in others)
    ):
        return None
    # A world's gvf_values assume its own behaviour policy.
    is_world = any(find_world([sub_env]) for sub_env in sub_envs)
    return (
        InfoOracle(env_questions, questions)
        if set(questions) <= set(env_questions) and not is_world
        else None
    )
