"""Callbacks, early stopping, checkpoints and resumption of runs."""

import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from support import C9, R6, ScriptedEnv, are_states_equal, start_python

from psu_agents import load_agent, make_agent, run
from psu_agents.cli import main

ENV_FACTORIES = {
    "table": lambda: gym.make(C9),
    "belief": lambda: gym.make("Tiger-v0"),
    "returns": lambda: gym.make("CartPole-v1"),
    "returns truncated late in the run": lambda: ScriptedEnv(
        lambda generator, t, _: ([generator.normal()], 0.0, t < 3000 and t % 9 == 0),
        max_episode_steps=30,
    ),
    "vector": lambda: gym.make_vec(R6, 4),
}


@pytest.mark.parametrize("make_env", ENV_FACTORIES.values(), ids=ENV_FACTORIES)
def test_callback_is_called_at_each_interval_and_does_not_affect_result(make_env):
    monitored_agent = make_agent(make_env(), seed=0)
    reference_agent = make_agent(make_env(), seed=0)
    calls = []

    def record_call(result):
        calls.append(
            (result.steps, monitored_agent.steps, np.isfinite(result.summary()["accuracy"]))
        )

    monitored_result = run(
        monitored_agent, make_env(), 5000, seed=0, callback=record_call, every="1.2e3"
    )
    assert calls == [(steps, steps, True) for steps in (1200, 2400, 3600, 4800)]
    assert monitored_result.curve == pytest.approx(
        run(reference_agent, make_env(), 5000, seed=0).curve, nan_ok=True
    )
    assert are_states_equal(monitored_agent.state_dict(), reference_agent.state_dict())


def test_callback_returning_false_stops_with_result_of_shorter_run():
    env = gym.make(R6)
    callback_arguments = {"callback": lambda result: result.steps < 2500, "every": 500}
    stopped = run(make_agent(env, seed=0), env, 1e9, seed=0, **callback_arguments)
    shorter = run(make_agent(env, seed=0), env, 2500, seed=0)
    assert (stopped.steps, stopped.errors.tolist()) == (2500, shorter.errors.tolist())
    assert np.array_equal(stopped.excerpt.predictions, shorter.excerpt.predictions)


def test_command_saves_periodically_and_on_sigint_and_resumes(tmp_path, monkeypatch):
    code = f"""
        import sys, psu_agents.cli
        sys.argv[1:] = "run {R6} --agent srnn --steps 1e10 --save a --save-every 1".split()
        psu_agents.cli.console()
    """
    process = start_python(code, tmp_path)
    deadline = time.monotonic() + 300
    while not (tmp_path / "a").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    checkpoint_steps = load_agent(tmp_path / "a").steps
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, "Saved the agent" in stderr, "%" in stderr) == (130, True, False)
    monkeypatch.chdir(tmp_path)
    assert main(f"run {R6} --load a --save b --steps 500".split()) == 0
    assert 0 < checkpoint_steps <= load_agent("a").steps == load_agent("b").steps - 500
    assert main(f"run {R6} --load a --step-size 1".split()) == 2
