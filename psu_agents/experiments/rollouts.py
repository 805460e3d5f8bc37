"""An agent's predictions over a run, in chunks of steps. Each step is encoded once."""

from collections.abc import Generator, Iterator
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from psu_agents.agent import Agent, PredictionAgent
from psu_agents.core.learner import IDLE, EncodedBatch, Predictions
from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.experiments.oracles import BeliefOracle, Oracle, StateOracle, TrueValues
from psu_agents.experiments.recording import Recorder, Recording, VectorRecorder
from psu_agents.experiments.tabular_rollout import RunLength, compute_chunk_size, iter_table_chunks
from psu_agents.inputs.encoder import Encoder
from psu_agents.inputs.environments import Env, get_spaces, is_unwrapped_world
from psu_agents.inputs.rows import Raw, RowLayout
from psu_agents.sequence_runner import SequenceRunner
from ringcompass_envs import Questions

_MAX_CHUNK_SIZE = 2000
_EXTERNAL_AGENT_CHUNK_SIZE = 200


class TransitionBatch(NamedTuple):
    """The data of each step that scoring against empirical returns needs."""

    gvf_signals: NDArray[np.float64]
    env_indices: NDArray[np.intp]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    action_probs: NDArray[np.float64]  # negative where unknown

    @classmethod
    def from_rows(
        cls, layout: RowLayout, raw: Raw, gvf_signals: NDArray[np.float64], env_indices: Any
    ) -> TransitionBatch:
        return cls(
            gvf_signals,
            np.asarray(env_indices, np.intp),
            raw[:, layout.terminated] != 0,
            raw[:, layout.truncated] != 0,
            raw[:, layout.probability].copy(),
        )


class RolloutChunk(NamedTuple):
    """Consecutive steps of a run, with ``true_values`` under an oracle, else ``transitions``."""

    predictions: Predictions
    true_values: TrueValues | None = None
    transitions: TransitionBatch | None = None
    terminal_steps: Any = ()  # with ``true_values``, the indices of steps that terminated


def iter_rollout_chunks(
    agent: PredictionAgent,
    env: Env,
    behaviour: BehaviourPolicy,
    run_length: RunLength,
    seed: int,
    oracle: Oracle | None,
) -> Generator[RolloutChunk]:
    """Run ``agent`` on ``env`` by the fastest method that applies. All give equal predictions."""
    if not isinstance(agent, Agent):
        encoder = Encoder(Questions(agent.questions), *get_spaces(env))
        recorder = Recorder(env, encoder.rows, behaviour, seed, oracle, agent)  # type: ignore[arg-type]
        collector = _RolloutCollector(recorder, encoder, None)
        yield from collector.iter_chunks(run_length, _EXTERNAL_AGENT_CHUNK_SIZE, False)
        return
    with agent.predictor.lock:
        encoder = agent.predictor.encoder
        runner = agent.streams(env.num_envs) if isinstance(env, VectorEnv) else agent.own_stream
        # A table's rows are encoded once, so no input may be normalized by running statistics.
        if (
            is_unwrapped_world(env)
            and not behaviour.uses_observations
            and not encoder.moments.any()
            and isinstance(oracle, StateOracle | BeliefOracle)
            and oracle.table.ndim == 2
        ):
            chunks = iter_table_chunks(runner, env, behaviour, run_length, seed, oracle.table)
            yield from starmap(RolloutChunk, chunks)
            return
        recorder_class: Any = VectorRecorder if isinstance(env, VectorEnv) else Recorder
        recorder = recorder_class(env, encoder.rows, behaviour, seed, oracle)
        yield from _RolloutCollector(recorder, encoder, runner).iter_chunks(
            run_length, agent.predictor.max_batch_steps, behaviour.uses_observations
        )


class _RolloutCollector:
    """Passes a recorder's rows to ``runner``, which is None if the recorder steps the agent."""

    def __init__(self, recorder: Any, encoder: Encoder, runner: SequenceRunner | None) -> None:
        self._recorder = recorder
        self._encoder = encoder
        self._runner = runner
        self._last_observations = np.zeros((recorder.num_envs, encoder.rows.observations.width))

    def iter_chunks(
        self, run_length: RunLength, max_chunk_size: int, flush_every_step: bool
    ) -> Iterator[RolloutChunk]:
        """Yield the run's chunks. A policy that reads the agent needs ``flush_every_step``."""
        recorder = self._recorder
        encoder = self._encoder
        num_envs = recorder.num_envs
        chunk_size = compute_chunk_size(
            min(max_chunk_size, _MAX_CHUNK_SIZE), len(encoder.evaluator.questions), num_envs
        )
        batch = encoder.create_batch(2 * (chunk_size + 2 * num_envs))
        completed_steps = 0
        while not recorder.is_exhausted and (
            target_steps := run_length.get_next_chunk_size(completed_steps, chunk_size, num_envs)
        ):
            remaining_steps = run_length.total_steps - completed_steps
            recording = Recording(encoder.rows, chunk_size + num_envs, num_envs, remaining_steps)
            predictions = []
            while recording.step_count < target_steps and not (
                recorder.is_exhausted or recording.is_full
            ):
                first_row = recording.row_count
                first_vector_step = recording.vector_step_count
                recorder.record_steps(recording, 0 if flush_every_step else target_steps)
                predictions.append(self._flush_rows(recording, batch, first_row, first_vector_step))
            completed_steps += recording.step_count
            yield self._build_chunk(recording, batch, np.concatenate(predictions))

    def _flush_rows(
        self,
        recording: Recording,
        chunk_batch: EncodedBatch,
        first_row: int,
        first_vector_step: int,
    ) -> Predictions:
        """Process the rows from ``first_row`` on, and return the predictions after each step."""
        encoder = self._encoder
        raw = recording.raw[first_row : recording.row_count]
        row_indices = recording.row_indices[first_vector_step : recording.vector_step_count]
        row_indices = np.maximum(row_indices - first_row, IDLE)
        batch = EncodedBatch(*(array[first_row:] for array in chunk_batch))  # type: ignore[arg-type]
        if encoder.evaluator.functions:
            encoder.call_functions(raw, self._shift_observations(raw, row_indices))
        if self._runner is None:
            encoder.check_rows(raw, batch, learn=False)
            return self._recorder.pop_predictions()
        predictions = self._runner.process_batch(raw, batch, row_indices)
        return predictions[row_indices != IDLE][raw[:, encoder.rows.first] == 0]

    def _shift_observations(self, raw: NDArray, row_indices: NDArray[np.intp]) -> NDArray:
        """Return the observation that precedes each row in its stream, and store the last ones."""
        num_envs = len(self._last_observations)
        observations = np.concatenate(
            [self._last_observations, raw[:, self._encoder.rows.observed]]
        )
        shifted_indices = np.where(row_indices == IDLE, IDLE, row_indices + num_envs)
        last_indices = np.maximum.accumulate(np.vstack([range(num_envs), shifted_indices]), axis=0)
        self._last_observations = observations[last_indices[-1]]
        return observations[last_indices[:-1][row_indices != IDLE]]

    def _build_chunk(
        self, recording: Recording, batch: EncodedBatch, predictions: Predictions
    ) -> RolloutChunk:
        layout = self._encoder.rows
        step_rows = np.flatnonzero(recording.raw[: recording.row_count, layout.first] == 0)
        if oracle := self._recorder.oracle:
            terminal_steps = np.flatnonzero(recording.raw[step_rows, layout.terminated])
            true_values = oracle.get_true_values(np.array(recording.oracle_outputs))
            return RolloutChunk(predictions, true_values, terminal_steps=terminal_steps)
        has_row = recording.row_indices[: recording.vector_step_count] != IDLE
        env_indices = np.nonzero(has_row)[1][step_rows]
        transitions = TransitionBatch.from_rows(
            layout, recording.raw[step_rows], batch.gvf_signals[step_rows], env_indices
        )
        return RolloutChunk(predictions, transitions=transitions)
