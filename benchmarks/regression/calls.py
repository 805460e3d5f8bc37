"""The calls that the regression benchmark times, in microseconds, on the imported library.

That may be an older release, so this module uses only names that 0.2.0 has.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.thesis.settings import BEST_SETTINGS, SCENARIOS
from benchmarks.timing import (
    make_interface_timers,
    make_questions,
    make_table_transitions,
    measure_microseconds,
    time_agent_step,
    time_env_step,
)
from psu_agents import make_agent, run

C9 = SCENARIOS["C9"]
CARTPOLE = "CartPole-v1"
TABLE_WIDTHS = (4, 64, 512)
SIZES = [(3, 45), (17, 45), (100, 45), (500, 45), (64, 1), (64, 200), (64, 2000), (64, 10)]
"""Hidden size and question count. The 10 questions have Python functions as cumulants."""


def _time_run(env_id: str, name: str, steps: int, **settings: Any) -> float:
    env = gym.make(env_id)
    build_agent = partial(make_agent, env, name, seed=0, **settings)
    return measure_microseconds(lambda: run(build_agent(), env, steps, seed=0), steps, 1)


def _time_table_learning(column_count: int, steps: int) -> float:
    """Time the recommended learner's ``learn``, per row of a table of random walks."""
    table = np.random.default_rng(0).normal(size=(steps + 1, column_count)).cumsum(axis=0)
    agent = make_agent(gym.make("Series-v0", data=table), seed=0)
    transitions = make_table_transitions(table)
    return measure_microseconds(lambda: agent.learn(transitions), steps, 1)


def _time_interface(hidden_size: int, question_count: int, interface: str) -> float:
    questions = make_questions(question_count, use_functions=question_count == 10)
    env = gym.make(C9, questions=questions)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "agent")
        return make_interface_timers(env, "psu-action-gru", hidden_size, path, 5000)[interface]()


def _make_timers() -> dict[str, Callable[[], float]]:
    timers: dict[str, Callable[[], float]] = {
        "env.step on C9": lambda: time_env_step(gym.make(C9), 20_000),
        "step of 256 worlds": lambda: time_env_step(gym.make_vec(C9, 256), 1000),
        "gym.make, 200 questions": lambda: measure_microseconds(
            partial(gym.make, C9, questions=make_questions(200)), 1, 1
        ),
    }
    for name in ("recommended", "psu-action-gru"):
        timers[f"run, {name} on C9"] = partial(_time_run, C9, name, 50_000)
        timers[f"run, {name} on CartPole"] = partial(_time_run, CARTPOLE, name, 20_000)
        timers[f"agent.step, {name} on CartPole"] = partial(time_agent_step, CARTPOLE, name, 5000)
    for column_count in TABLE_WIDTHS:
        call = f"agent.learn, recommended on {column_count} columns"
        timers[call] = partial(_time_table_learning, column_count, 5000)
    for scenario, name in [("R6", "psu-lstm"), ("C9", "psu-lstm"), ("C9", "psu-action-gru")]:
        settings = BEST_SETTINGS.get((scenario, name), {})
        call = f"agent.step, {name} on {scenario}"
        timers[call] = partial(time_agent_step, SCENARIOS[scenario], name, 5000, **settings)
    for (scenario, name), settings in BEST_SETTINGS.items():
        steps = 500_000 if scenario.startswith("R") else 50_000
        call = f"run, {name} on {scenario}"
        timers[call] = partial(_time_run, SCENARIOS[scenario], name, steps, **settings)
    for hidden_size, question_count in SIZES:
        for interface in ("run", "learn", "step", "wrapper", "save", "load"):
            call = f"{interface}, {hidden_size} units, {question_count} questions"
            timers[call] = partial(_time_interface, hidden_size, question_count, interface)
    return timers


TIMERS = _make_timers()


def serve_requests() -> None:
    """Read a call's name from each line of stdin, and print its time."""
    for line in sys.stdin:
        print(TIMERS[line.strip()](), flush=True)
