"""Stepping an environment or a vector environment, and recording transitions as raw rows."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from psu_agents.core.learner import IDLE
from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.experiments.oracles import INCOMPLETE_GVF_VALUES, Oracle
from psu_agents.inputs.autoreset import (
    get_autoreset_mode,
    get_final_observations,
    write_vector_step,
)
from psu_agents.inputs.rows import Raw, RowLayout
from psu_agents.inputs.table_envs import is_table_env


class Recording:
    """Rows in chronological order, for up to ``capacity`` steps and the resets between them.

    Attributes:
        row_indices: ``[vector step, env]`` indices into ``raw``, or ``IDLE``.
        oracle_outputs: ``Oracle.read_info`` of each step, if there is an oracle.
        max_steps: the number of steps that the run has left.
    """

    def __init__(self, layout: RowLayout, capacity: int, num_envs: int, max_steps: int) -> None:
        self.raw = layout.create_rows(2 * (capacity + num_envs))
        self.max_steps = max_steps
        self.row_indices = np.full((2 * (capacity // num_envs + 2), num_envs), IDLE, np.intp)
        self.oracle_outputs: list[Any] = []
        self.row_count = 0
        self.vector_step_count = 0
        self.step_count = 0

    @property
    def is_full(self) -> bool:
        """Whether ``row_indices`` lacks room for another vector step and its resets."""
        return self.row_indices.shape[1] > 1 and self.vector_step_count + 2 > len(self.row_indices)

    def append_rows(self, raw: Raw, mask: NDArray[np.bool_]) -> None:
        """Append the rows of the sub-environments in ``mask``, as one vector step."""
        if count := int(np.count_nonzero(mask)):
            new_rows = slice(self.row_count, self.row_count + count)
            self.raw[new_rows] = raw[mask]
            self.row_indices[self.vector_step_count, mask] = range(new_rows.start, new_rows.stop)
            self.row_count = new_rows.stop
            self.vector_step_count += 1


class _OracleReader:
    """Reads ``info`` with an ``oracle``, which it drops if the first step has no true values."""

    def __init__(self, oracle: Oracle | None) -> None:
        self.oracle = oracle
        self._has_true_values = False

    def _read_oracle(self, info: Any, env_indices: NDArray[np.intp] | None = None) -> Any:
        """Read one environment's ``info``, or the entries ``env_indices`` of a vector's."""
        if not self.oracle:
            return None
        if env_indices is None:
            output = self.oracle.read_info(info)
        else:
            output = self.oracle.read_batch(info, env_indices)
        if output is not None:
            self._has_true_values = True
        elif self._has_true_values:
            raise ValueError(INCOMPLETE_GVF_VALUES)
        else:
            self.oracle = None
        return output


class Recorder(_OracleReader):
    """Records one environment.

    Args:
        external_agent: a user's own agent, which is stepped along with the environment.
    """

    num_envs = 1

    def __init__(
        self,
        env: gym.Env,
        layout: RowLayout,
        behaviour: BehaviourPolicy,
        seed: int,
        oracle: Oracle | None,
        external_agent: Any = None,
    ) -> None:
        super().__init__(oracle)
        self._env = env
        self._layout = layout
        self._behaviour = behaviour
        self._external_agent = external_agent
        self._seed: int | None = seed
        self._observation: Any = None
        self._ended = True
        self._predictions: list[NDArray[np.float64]] = []
        self._is_single_pass = is_table_env(env)

    @property
    def is_exhausted(self) -> bool:
        """Whether a table's episode has ended. Another one would replay its rows."""
        return self._ended and self._is_single_pass and self._seed is None

    def pop_predictions(self) -> NDArray[np.float64]:
        """Return the external agent's predictions after each step since the last call."""
        predictions = np.array(self._predictions)
        self._predictions.clear()
        return predictions

    def record_steps(self, recording: Recording, target_steps: int) -> None:
        """Record one reset or step, then more until ``recording`` has ``target_steps`` steps."""
        env = self._env
        layout = self._layout
        external_agent = self._external_agent
        start = row_index = recording.row_count
        step_count = recording.step_count
        while row_index == start or step_count < target_steps:
            row = recording.raw[row_index]
            if self._ended:
                if self.is_exhausted:
                    break
                self._reset_env(row)
            else:
                action, action_prob = self._behaviour.select_action(self._observation)
                layout.actions.write_values(action, row)
                action_copy = None if external_agent is None else copy.deepcopy(action)
                self._observation, reward, terminated, truncated, info = env.step(action)
                layout.write_outcome(
                    row, self._observation, (reward, terminated, truncated, action_prob)
                )
                self._ended = bool(terminated or truncated)
                step_count += 1
                if self.oracle:
                    recording.oracle_outputs.append(self._read_oracle(info))
                if external_agent is not None:
                    self._step_agent(action_copy, row, action_prob)
            row_index += 1
        recording.row_indices[start:row_index, 0] = range(start, row_index)
        recording.row_count = recording.vector_step_count = row_index
        recording.step_count = step_count

    def _reset_env(self, row: Raw) -> None:
        self._observation = self._env.reset(seed=self._seed)[0]
        self._seed = None
        self._ended = False
        self._layout.write_reset(row, self._observation)
        if self._external_agent is not None:
            self._external_agent.reset(copy.deepcopy(self._observation))

    def _step_agent(self, action: Any, row: Raw, action_prob: float | None) -> None:
        layout = self._layout
        question_count = len(self._external_agent.questions)
        predictions = self._external_agent.step(
            action,
            copy.deepcopy(self._observation)
            if self._behaviour.uses_observations
            else self._observation,
            reward=row.item(layout.reward),
            terminated=bool(row[layout.terminated]),
            truncated=bool(row[layout.truncated]),
            action_probability=action_prob,
        )
        self._predictions.append(np.array(predictions, np.float64))
        if self._predictions[-1].shape != (question_count,):
            raise ValueError(
                f"the agent's step returned shape {self._predictions[-1].shape}; it must return "
                f"one prediction for each of its {question_count} questions"
            )


class VectorRecorder(_OracleReader):
    """Records a vector environment, under any autoreset mode."""

    def __init__(
        self,
        envs: VectorEnv,
        layout: RowLayout,
        behaviour: BehaviourPolicy,
        seed: int,
        oracle: Oracle | None,
    ) -> None:
        super().__init__(oracle)
        self._envs = envs
        self._layout = layout
        self._behaviour = behaviour
        self._seed = seed
        self.num_envs = envs.num_envs
        self._raw = layout.create_rows(envs.num_envs)
        self._observations: Any = None
        self._ended = np.zeros(self.num_envs, bool)
        self._is_single_pass = is_table_env(envs)
        self._active = np.ones(self.num_envs, bool)
        self._mode = get_autoreset_mode(envs)

    @property
    def is_exhausted(self) -> bool:
        """Whether each table's episode has ended. Later steps replay rows and are not recorded."""
        return self._is_single_pass and not self._active.any()

    def record_steps(self, recording: Recording, target_steps: int) -> None:
        """Record one vector step, then more until ``recording`` has ``target_steps`` steps."""
        self._record_vector_step(recording)
        while recording.step_count < target_steps and not (self.is_exhausted or recording.is_full):
            self._record_vector_step(recording)

    def _record_vector_step(self, recording: Recording) -> None:
        """Step each sub-environment, and record up to ``max_steps`` and any resets."""
        envs = self._envs
        layout = self._layout
        raw = self._raw
        if self._observations is None:
            self._record_resets(recording, envs.reset(seed=self._seed)[0], ~self._ended)
            return
        actions, action_probs = self._behaviour.select_actions(envs, self._observations)
        layout.actions.write_values(actions, raw)
        self._observations, rewards, terminated, truncated, info = envs.step(actions)
        is_reset = self._ended
        ended = np.logical_or(terminated, truncated)
        has_final_obs = ended & (self._mode is AutoresetMode.SAME_STEP)
        final_observations = get_final_observations(info, has_final_obs)
        outcome = rewards, terminated, truncated, action_probs
        write_vector_step(layout, raw, self._observations, outcome, is_reset, final_observations)
        is_step = self._active & ~is_reset
        is_within_run = np.cumsum(is_step) <= recording.max_steps - recording.step_count
        mask = self._active & (is_reset | is_within_run)
        recording.append_rows(raw, mask)
        stepped_envs = np.flatnonzero(mask & ~is_reset)
        if self.oracle and len(stepped_envs):
            recording.oracle_outputs += self._read_oracle_outputs(info, has_final_obs, stepped_envs)
        recording.step_count += len(stepped_envs)
        if self._is_single_pass:
            self._active &= ~ended
        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended = ended
        elif ended.any():
            if self._mode is AutoresetMode.DISABLED:
                self._observations = envs.reset(options={"reset_mask": ended.copy()})[0]
            self._record_resets(recording, self._observations, ended & self._active)

    def _record_resets(
        self, recording: Recording, observations: Any, mask: NDArray[np.bool_]
    ) -> None:
        self._observations = observations
        self._layout.write_reset(self._raw, observations)
        recording.append_rows(self._raw, mask)

    def _read_oracle_outputs(
        self, info: Any, has_final_obs: NDArray[np.bool_], stepped_envs: NDArray[np.intp]
    ) -> list:
        """Return the oracle's output for each of ``stepped_envs``, in order."""
        is_final = has_final_obs[stepped_envs]
        ongoing_outputs: Any = (
            () if is_final.all() else self._read_oracle(info, stepped_envs[~is_final])
        )
        final_outputs: Any = (
            self._read_oracle(info["final_info"], stepped_envs[is_final]) if is_final.any() else ()
        )
        if not self.oracle:
            return []
        iterators = iter(ongoing_outputs), iter(final_outputs)
        return [next(iterators[flag]) for flag in is_final.tolist()]
