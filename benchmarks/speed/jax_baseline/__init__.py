"""The library's learners in JAX: the baseline that the kernels are timed against.

It is written for speed: one fused matrix per cell, ``lax.scan`` over time, ``vmap`` over runs, and
the rollout and the GVF signals computed outside the learning loop. ``compute_max_error`` compares
it with the library's learner, from the same weights on the same transitions.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.jax_baseline.networks import export_weights, learn_td0
from benchmarks.speed.jax_baseline.tasks import Task, Tree, make_task, sample_rollout
from benchmarks.speed.jax_baseline.truncated_bptt import learn_truncated_bptt
from benchmarks.speed.jax_baseline.unrolled import ActionGRU, MemoryNetwork
from psu_agents import Agent, Transitions


def _make_learner(
    env: gym.Env, agent: Agent, unroll: int = 1
) -> tuple[Task, Callable[..., Any], Tree]:
    """Return the task, a function ``learn(weights, initial_input, rows)`` and the weights."""
    config = SimpleNamespace(**agent.config, unroll=unroll)
    task = make_task(env, agent)
    weights = export_weights(agent)
    if config.rule == "thesis":
        return task, partial(learn_td0, config, task), weights
    if config.name == "psu-memory":
        weights = MemoryNetwork.split_weights(weights, agent.export_network().get_weights())
        network = MemoryNetwork(agent, weights, unroll)
    else:
        network = ActionGRU(agent, weights, unroll)
    return task, partial(learn_truncated_bptt, network, config, task), weights


def compile_runs(
    env: gym.Env, agent: Agent, steps: int, batch_size: int, unroll: int
) -> Callable[[], Any]:
    """Return a function that executes ``batch_size`` whole runs and returns their mean RMSEs.

    ``unroll`` is passed to the ``lax.scan`` over steps.
    """
    task, learn, weights = _make_learner(env, agent, unroll)

    def run_seed(weights: Tree, key: Any) -> Any:
        start, _, states, rows = sample_rollout(task, steps, key)
        errors = learn(weights, task.initial_inputs[start], rows) - task.true_values[states]
        return jnp.sqrt((errors**2).mean(axis=1)).mean()

    run_batch = run_seed
    keys = jax.random.key(0)
    if batch_size > 1:
        run_batch = jax.vmap(run_seed)
        keys = jax.random.split(keys, batch_size)
        weights = jax.tree.map(lambda w: jnp.repeat(w[None], batch_size, axis=0), weights)
    program = jax.jit(run_batch).lower(weights, keys).compile()
    return lambda: program(weights, keys).block_until_ready()


def compute_max_error(env: gym.Env, agent: Agent, steps: int) -> float:
    """Return the maximum difference between the JAX predictions and the untrained ``agent``'s."""
    task, learn, weights = _make_learner(env, agent)
    start, actions, states, rows = sample_rollout(task, steps, jax.random.key(0))
    actual = jax.jit(learn)(weights, task.initial_inputs[start], rows)
    observations = env.unwrapped.world.get_initial_observations(np.append(start, states))
    dones = np.zeros(steps, bool)
    transitions = Transitions(
        observations[:-1], np.asarray(actions), np.zeros(steps), observations[1:], dones, dones
    )
    expected = agent.learn(transitions, action_probability=np.asarray(task.action_probs)[actions])
    return float(abs(expected - actual).max())
