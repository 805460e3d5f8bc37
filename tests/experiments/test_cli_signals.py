"""``--save`` writes a consistent agent when the command receives SIGINT or SIGTERM."""

import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest
from support import R6, are_states_equal

from psu_agents import load_agent, make_agent, run
from psu_agents.cli import main
from psu_agents.kernels.backend import KernelLearner

MODULE = """
import signal, time
import gymnasium as gym
import numpy as np

class Learner:
    def __init__(self, env, questions, seed):
        self.questions, self.started, self.finished = questions, 0, 0

    def reset(self, observation):
        return np.zeros(len(self.questions))

    def step(self, action, observation, **outcome):
        self.started += 1
        if self.started == 5:
            signal.raise_signal(signal.SIGTERM)
        self.finished += 1
        return self.reset(observation)

    def save(self, path):
        path.write_text(f"{self.started} {self.finished}")

class SlowWrapper(gym.Wrapper):
    def step(self, action):
        time.sleep(0.02)
        return self.env.step(action)
"""


@pytest.fixture(autouse=True)
def _user_module(tmp_path, monkeypatch):
    (tmp_path / "signalling.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("signalling", None)


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signal_during_an_update_saves_the_agent_of_a_shorter_run(stop_signal, status, monkeypatch):
    advance, handler = KernelLearner.advance, signal.getsignal(stop_signal)

    def advance_and_signal(*args):
        result = advance(*args)
        if result > 1:  # a batch of steps, not the reset
            monkeypatch.setattr(KernelLearner, "advance", advance)
            signal.raise_signal(stop_signal)
            time.sleep(0.12)  # the retries must not interrupt the update either
        return result

    monkeypatch.setattr(KernelLearner, "advance", advance_and_signal)
    assert main(f"run {R6} --agent srnn --steps 1e9 --save agent.npz".split()) == status
    saved, env = load_agent("agent.npz"), gym.make(R6)
    expected = make_agent(env, "srnn", seed=0)
    run(expected, env, saved.steps, seed=0)
    assert are_states_equal(saved.state_dict(), expected.state_dict())
    assert signal.getsignal(stop_signal) == handler


def test_slow_environment_is_stopped_between_steps_before_the_next_callback():
    options = "--agent signalling:Learner --wrapper signalling:SlowWrapper --save counts"
    assert main(f"run {R6} {options}".split()) == 143
    started, finished = map(int, Path("counts").read_text().split())
    assert 5 <= started == finished < 1000
