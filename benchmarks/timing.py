"""CPU time of the public calls, in microseconds.

The regression benchmark runs this module on older releases, so it uses only names that 0.2.0 has.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from psu_agents import (
    Observation,
    PSUObservation,
    Question,
    Transitions,
    load_agent,
    make_agent,
    run,
)


def measure_microseconds(function: Callable[[], Any], count: int, repeats: int = 3) -> float:
    """Return the minimum CPU time of ``repeats`` calls of ``function``, divided by ``count``."""
    durations = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations) / count * 1e6


def time_agent_step(env_id: str, name: str | None, steps: int, **settings: Any) -> float:
    """Time ``agent.step`` on transitions that were collected beforehand with random actions."""
    env = gym.make(env_id)
    agent = make_agent(env, name, behaviour="uniform", seed=0, **settings)
    observation, _ = env.reset(seed=0)
    agent.reset(observation)
    transitions = []
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist():
        observation, reward, terminated, *_ = env.step(action)
        transitions.append((action, observation, reward))
        if terminated:
            env.reset()

    def step_agent() -> None:
        for action, observation, reward in transitions:
            agent.step(action, observation, reward=reward)

    return measure_microseconds(step_agent, steps)


def time_env_step(env: Any, steps: int) -> float:
    """Time ``env.step`` with random actions, for a single or a vector environment."""
    is_vector = isinstance(env, gym.vector.VectorEnv)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)

    def step_env() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if not is_vector and (terminated or truncated):
                env.reset()

    return measure_microseconds(step_env, steps)


def make_questions(count: int, use_functions: bool = False) -> list[Question]:
    """Return ``count`` questions with distinct discounts, so that each needs its own solve.

    With ``use_functions`` the cumulants are Python functions, and otherwise built-in signals.
    """
    return [
        Question(
            f"q{index}",
            (lambda step: step.next_observation[:, 1]) if use_functions else Observation(1),
            0.9 * index / count,
        )
        for index in range(count)
    ]


def make_table_transitions(table: Any) -> Transitions:
    """Return one transition per pair of consecutive rows, as ``Series-v0`` would give them."""
    zeros = np.zeros(len(table) - 1)
    return Transitions(table[:-1], zeros, zeros, table[1:], zeros, zeros)


def make_interface_timers(
    env: gym.Env, name: str, hidden_size: int, path: Path, max_steps: int
) -> dict[str, Callable[[], float]]:
    """Return a timing function for each interface of an agent on the Compass World ``env``."""
    build_agent = partial(make_agent, env, name, hidden_size=hidden_size, step_size=1e-5, seed=0)
    agent = build_agent()
    steps = min(max(int(2e9 / agent.weight_count), 320), max_steps)
    observation = np.eye(6, dtype=np.float32)[0]
    observations = np.tile(observation, (steps, 1))
    actions = np.arange(steps) % 3
    dones = np.zeros(steps, bool)
    transitions = Transitions(observations, actions, np.zeros(steps), observations, dones, dones)
    run(agent, env, 20, seed=0)  # compiles or loads the kernels

    def time_run(run_steps: int) -> float:
        return measure_microseconds(lambda: run(agent, env, run_steps, seed=0), steps, 1)

    def time_step() -> float:
        return measure_microseconds(
            lambda: [agent.step(t % 3, observation) for t in range(320)], 320, 1
        )

    def time_load() -> float:
        agent.save(path)
        return measure_microseconds(lambda: load_agent(path, questions=agent.questions), 1, 1)

    return {
        "make": lambda: measure_microseconds(build_agent, 1, 1),
        "run": lambda: time_run(steps + 1) - time_run(1),  # without the fixed cost of a call
        "learn": lambda: measure_microseconds(lambda: agent.learn(transitions), steps, 1),
        "step": time_step,
        "wrapper": lambda: time_env_step(PSUObservation(env, agent), 160),
        "save": lambda: measure_microseconds(lambda: agent.save(path), 1, 1),
        "load": time_load,
    }
