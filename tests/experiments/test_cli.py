import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from support import C9, R6, start_python

from psu_agents import Question, draw_episode, load_agent, make_agent, run
from psu_agents.cli import main


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_prints_the_measures_draws_the_curve_and_saves(capsys):
    settings = "--agent PSU-LSTM --steps 2e4 --hidden-size 10 --env-set size=4 --save a.npz"
    assert main(["run", R6, *settings.split()]) == 0
    env = gym.make(R6, size=4)
    agent = make_agent(env, "psu-lstm", hidden_size=10, seed=0)
    result = run(agent, env, 20_000, seed=0)
    row = next(line for line in capsys.readouterr().out.splitlines() if "psu-lstm" in line)
    assert [float(number) for number in row.split()[2:]] == pytest.approx(
        [*result.summary().values()], rel=0.01
    )
    assert load_agent("a.npz").fingerprint() == agent.fingerprint()
    assert np.std(Image.open("learning-curve.png")) > 0


def test_several_agents_and_seeds_give_standard_errors(capsys):
    assert (
        main(f"run {R6} --agent srnn,gru --agent lstm --seeds 2 --steps 1_000 --jobs 1".split())
        == 0
    )
    assert capsys.readouterr().out.count(" ± ") == 9 + 1


def test_run_without_oracle_prints_per_question_errors(capsys):
    assert main(["run", "CartPole-v1", "--steps", "3000", "--output", "figures/$x$.svg"]) == 0
    assert "observation[3]@0.9" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run CompasWorld-C9-v0", "Did you mean 'CompassWorld-C9-v0'"),
        ("run compassworld-c9", "Did you mean 'CompassWorld-C9-v0'"),
        (f"run {C9} --agent psu-lsmt", "Did you mean 'psu-lstm'"),
        (f"run {C9} --steps lots", "steps must be a number"),
        (f"run {C9} --seeds 0", "at least 1"),
        (f"run {C9} --set windw=3", "Did you mean 'window'"),
        (f"run {C9} --output curve.doc", "must end in"),
        (f"run {C9} --seeds 2 --save a", "one seed"),
        (f"run {C9} --save a.png --output ./a.png", "both name"),
        (f"run {C9} --set device=cuda:99", "cannot use the device"),
        (f"run {C9} --env-set sise=4", "cannot be made with sise=4"),
        ("run FrozenLake-v1 --env-set map_name=5x5", "cannot be made with map_name='5x5'"),
        ("run Pendulum-v1 --env-set g=ten", "--env-set g='ten'"),
        (f"run {C9} --folder /dev/null/runs", "cannot write to the directory"),
        (f"run {C9} --step-size 1e6", "diverged"),
        (f"show {C9} --load missing.npz", "missing.npz"),
    ],
)
def test_invalid_arguments_exit_with_status_2_and_a_message(arguments, expected_message, capsys):
    assert main(arguments.split()) == 2
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize("seeds", ["1", "4"])
def test_sigint_stops_a_long_run_without_traceback(seeds):
    process = start_python(f"""
        import sys, psu_agents.cli
        sys.stderr.isatty = lambda: True
        sys.argv[1:] = "run {C9} --agent lstm --steps 1e10 --seeds {seeds}".split()
        psu_agents.cli.console()
    """)
    while process.stderr.read(1) not in ("%", ""):
        pass
    time.sleep(2)  # until the workers have started their runs
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, "Traceback" in stderr) == (130, False), stderr


def test_show_draws_a_frame_for_each_step():
    assert main(f"show {R6} --steps 100 --frames 5".split()) == 0
    assert Image.open("episode.gif").n_frames == 6


def test_draw_episode_does_not_train_and_escapes_question_names():
    env = gym.make(
        R6, render_mode="rgb_array", max_episode_steps=3, questions=[Question(r"$\oops$", 1)]
    )
    agent = make_agent(env)
    draw_episode(agent, env, "short.gif")
    assert (Image.open("short.gif").n_frames, agent.steps) == (4, 0)
    with pytest.raises(ValueError, match="rgb_array"):
        draw_episode(agent, gym.make(R6), "none.gif")


def test_show_overrides_render_mode():
    assert (
        main(["show", R6, "--steps", "100", "--frames", "2", "--env-set", "render_mode=ansi"]) == 0
    )
