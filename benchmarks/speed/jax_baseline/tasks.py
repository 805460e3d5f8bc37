"""A world as lookup tables, and rollouts on it."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from psu_agents import Agent
from ringcompass_envs import evaluate_terms

type Config = SimpleNamespace
"""An agent's config, plus the ``unroll`` argument of the scans."""

type Tree = Any


class Task(NamedTuple):
    """A world as lookup tables. A row is one distinct transition."""

    next_state: Any  # [state, action]
    rows: Any  # [state, action]
    true_values: Any  # [state, question]
    action_probs: Any  # [action], of the behaviour policy
    initial_inputs: Any  # [state, input], on a reset
    inputs: Any  # [row, input]
    action_indices: Any  # [row]: the action plus 1; 0 stands for a reset
    gvf_signals: Any  # [row, (cumulant, discount, importance weight), question]
    successors: Any  # [question]: the question whose prediction is its terminal value
    has_successor: Any  # [question]
    observation_size: int


def make_task(env: gym.Env, agent: Agent) -> Task:
    env = env.unwrapped
    world = env.world
    transitions, rows = world.find_distinct_steps()
    rows = rows.reshape(world.next_state.shape)
    action_probs = np.array(env.behaviour)
    action_count = len(action_probs)
    successors = np.array(env.questions.parents)
    gvf_signals = evaluate_terms(world, env.questions, transitions).transpose(2, 0, 1)
    is_off_policy = [question.policy is not None for question in env.questions]
    gvf_signals[:, 2, is_off_policy] /= action_probs[transitions.action, None]
    one_hot_actions = np.eye(action_count)[transitions.action]
    inputs = np.column_stack([one_hot_actions, transitions.next_observation])
    initial_inputs = np.pad(
        world.get_initial_observations(np.arange(len(rows))), [(0, 0), (action_count, 0)]
    )
    return Task(
        next_state=jnp.asarray(world.next_state),
        rows=jnp.asarray(rows),
        true_values=jnp.asarray(env.answers),
        action_probs=jnp.asarray(action_probs),
        initial_inputs=jnp.asarray(initial_inputs[:, -agent.input_size :]),
        inputs=jnp.asarray(inputs[:, -agent.input_size :]),
        action_indices=jnp.asarray(transitions.action + 1),
        gvf_signals=jnp.asarray(gvf_signals),
        successors=jnp.asarray(successors.clip(0)),
        has_successor=jnp.asarray(successors >= 0),
        observation_size=world.symbol_count,
    )


def compute_td_targets(task: Task, gvf_signals: Any, y_next: Any) -> Any:
    """Return c + γ y' + (1 - γ) z', where z' is the successor's next prediction, or 0."""
    cumulant = gvf_signals[..., 0, :]
    discount = gvf_signals[..., 1, :]
    terminal_term = (1 - discount) * y_next[..., task.successors] * task.has_successor
    return cumulant + discount * y_next + terminal_term


def sample_rollout(task: Task, steps: int, key: Any) -> Tree:
    """Return the initial state, and each step's action, next state and row."""
    start_key, action_key = jax.random.split(key)
    start = jax.random.randint(start_key, (), 0, len(task.rows))
    uniforms = jax.random.uniform(action_key, (steps, 1))
    actions = (uniforms >= jnp.cumsum(task.action_probs)[:-1]).sum(axis=1)
    states = lax.scan(lambda s, a: (task.next_state[s, a],) * 2, start, actions)[1]
    return start, actions, states, task.rows[jnp.append(start, states[:-1]), actions]
