"""``run`` on an unwrapped world, by lookups in its transition table instead of ``env.step``."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from psu_agents.core.learner import IDLE, Predictions
from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.experiments.oracles import TrueValues, ValueTable
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.tabular_rollout import simulate_table
from ringcompass_envs import World, WorldVectorEnv
from ringcompass_envs.outcomes import Indices

type Simulator = Callable[[Indices], tuple[Indices, TrueValues]]
"""Takes ``[vector step, env]`` actions. Returns the transitions' row indices and true values."""


class RunLength(NamedTuple):
    """A chunk ends on the vector step that reaches each multiple of ``callback_interval``."""

    total_steps: int
    callback_interval: int

    def get_next_chunk_size(self, completed_steps: int, max_size: int, num_envs: int) -> int:
        """Return the number of steps in the next chunk, which is 0 at the end of the run."""
        steps_to_callback = self.callback_interval - completed_steps % self.callback_interval
        vector_steps = -(-steps_to_callback // num_envs)
        return min(max_size, self.total_steps - completed_steps, vector_steps * num_envs)


def compute_chunk_size(max_size: int, question_count: int, num_envs: int) -> int:
    """Return a multiple of ``num_envs`` for which a chunk's predictions fit in the CPU cache."""
    return max(min(max_size, 2**16 // question_count) // num_envs, 1) * num_envs


def iter_table_chunks(
    runner: Any,
    env: Any,
    behaviour: BehaviourPolicy,
    run_length: RunLength,
    seed: int,
    value_table: ValueTable,
) -> Iterator[tuple[Predictions, TrueValues]]:
    """Encode a world's distinct transitions once, then pass them to ``runner`` by row index."""
    base_env = env.unwrapped
    encoder = runner.predictor.encoder
    num_envs = runner.count
    world = (base_env.single if isinstance(env, VectorEnv) else base_env).world
    transitions, transition_indices = world.find_distinct_steps()
    action_probs = np.take(behaviour.action_probs or (), transitions.action)
    raw, previous_observations = encoder.rows.convert_transitions(
        transitions, np.where(action_probs > 0, action_probs, 1)
    )
    if encoder.evaluator.functions:
        encoder.call_functions(raw, previous_observations)
    batch = encoder.create_batch(len(raw))
    encoder.encode_rows(raw, batch, runner.learning)
    runner.reset(env.reset(seed=seed)[0])
    if world.is_stochastic:
        simulate_steps = _create_stochastic_simulator(base_env, transition_indices, value_table)
    else:
        simulate_steps = _create_deterministic_simulator(
            base_env, world, transition_indices, value_table
        )
    question_count = runner.last_predictions.shape[1]
    chunk_size = compute_chunk_size(runner.predictor.max_batch_steps, question_count, num_envs)
    completed_steps = 0
    while step_count := run_length.get_next_chunk_size(completed_steps, chunk_size, num_envs):
        completed_steps += step_count
        vector_steps = -(-step_count // num_envs)
        actions = behaviour.sample_action_indices(vector_steps * num_envs).reshape(-1, num_envs)
        row_indices, (true_values, table_rows) = simulate_steps(actions)
        row_indices.reshape(-1)[step_count:] = IDLE
        predictions = runner.process_batch(raw, batch, row_indices, encode=False)
        predictions = predictions.reshape(row_indices.size, -1)
        yield predictions[:step_count], (true_values, table_rows[:step_count])


def _create_deterministic_simulator(
    base_env: Any, world: World, transition_indices: Indices, value_table: ValueTable
) -> Simulator:
    kernel = BoundKernel(
        simulate_table, world.next_state, transition_indices.reshape(world.next_state.shape)
    )
    if isinstance(base_env, WorldVectorEnv):
        current_states = base_env.states
    else:
        current_states = np.array([base_env.state], np.intp)

    def simulate_steps(actions: Indices) -> tuple[Indices, TrueValues]:
        states, row_indices = np.empty((2, *actions.shape), np.intp)
        kernel.call(current_states, actions, states, row_indices)
        current_states[:] = states[-1]
        if not isinstance(base_env, VectorEnv):
            base_env.state = int(current_states[0])
        return row_indices, (value_table, states.reshape(-1))

    return simulate_steps


def _create_stochastic_simulator(
    base_env: Any, transition_indices: Indices, value_table: ValueTable
) -> Simulator:
    next_state = base_env.world.outcomes.next_state

    def simulate_steps(actions: Indices) -> tuple[Indices, TrueValues]:
        outcomes = []
        true_values = np.empty((len(actions), value_table.shape[1]))
        state = base_env.state
        belief = base_env.belief
        uniform_samples = base_env.np_random.random(len(actions))
        for action, uniform_sample, step_values in zip(
            actions[:, 0].tolist(), uniform_samples.tolist(), true_values, strict=True
        ):
            outcome, belief = base_env.sample_step(state, belief, action, uniform_sample)
            state = next_state.item(outcome)
            outcomes.append(outcome)
            belief.dot(value_table, step_values)  # the second argument is ``out``
        base_env.state = state
        base_env.belief = belief
        row_indices = transition_indices[outcomes][:, None].copy()
        return row_indices, (true_values, np.arange(len(true_values), dtype=np.intp))

    return simulate_steps
