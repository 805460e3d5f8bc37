import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from psu_agents import Sweep, default_questions, make_agent, plot_predictions, run, run_sweep
from psu_agents.cli import main
from ringcompass_envs import Series

ENV_ID = "Series-v0"
TABLE = pd.DataFrame({"wind $x$": np.sin(np.arange(900) / 9), "°C": np.arange(900) % 7})


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_episode_observes_each_row_once():
    env = gym.make(ENV_ID, data=TABLE, render_mode="rgb_array")
    check_env(env.unwrapped)
    first_observation, _ = env.reset()
    transitions = [env.step(0) for _ in range(899)]
    observations, _, _, truncations, _ = zip(*transitions, strict=True)
    assert np.array_equal([first_observation, *observations], TABLE)
    assert list(truncations) == [False] * 898 + [True]
    with pytest.raises(ResetNeeded):
        env.step(0)
    assert default_questions(env).names[:3] == ("wind $x$@0", "°C@0", "wind $x$@0.5")
    assert run(make_agent(env), env).steps == 899


def test_file_exposes_selected_columns_and_forward_index(tmp_path):
    dates = pd.date_range("2024-01-01", periods=len(TABLE))
    TABLE.set_axis(dates)[::-1].to_csv(tmp_path / "data.csv", encoding="utf-8-sig")
    env = Series(tmp_path / "data.csv", columns="°C, wind $x$")
    assert env.columns == ("°C", "wind $x$")
    assert env.has_column_names
    assert env.index.equals(dates)
    env.reset()
    assert env.step(0)[0].tolist() == [1, TABLE["wind $x$"][1]]


@pytest.mark.parametrize("data", [np.arange(3.0), pd.Series([0, 1, 2])])
def test_unnamed_data_gets_generated_column_names(data):
    env = Series(data)
    assert env.columns == ("observation[0]",)
    assert not env.has_column_names
    assert env.index.tolist() == [0, 1, 2]


def test_mutating_data_does_not_change_observations():
    data = np.ones((3, 2))
    env = Series(data)
    data[:] = 0
    assert env.reset()[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("kwargs", "message"), [({}, "at least 2 rows"), ({"data": TABLE, "discounts": 1}, "below 1")]
)
def test_invalid_arguments_raise(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV_ID, **kwargs)


def test_plot_aligns_predictions_with_returns():
    env = gym.make(ENV_ID, data=TABLE, discounts=0)
    result = run(make_agent(env, seed=0), env, seed=0)
    figure = plot_predictions(result)
    return_line, prediction_line = figure.axes[1].lines
    assert np.array_equal(return_line.get_ydata(), TABLE["°C"][return_line.get_xdata() + 1])
    assert np.array_equal(prediction_line.get_ydata(), result.excerpt.predictions[:, 1])
    assert len(plot_predictions(result, show="°C@0").axes) == 1 < len(figure.axes)
    with pytest.raises(ValueError, match="Did you mean"):
        plot_predictions(result, show="C@0")


def test_sweep_and_cli_run_series_and_trace_conditioning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sweeps = [
        Sweep(ENV_ID, env_settings={"data": TABLE.to_numpy()}),
        Sweep(ENV_ID, env_settings={"data": [TABLE, 2 * TABLE]}),
        Sweep("TraceConditioning-v0", steps=500),
    ]
    results = run_sweep(sweeps, "runs", jobs=1, progress=False).table
    assert sorted(results["steps"]) == [500, 899, 899, 899]
    assert (results["status"] == "done").all()
    TABLE.to_csv("data.csv", index=False)
    assert main(["run", ENV_ID, "--env-set", "data=data.csv", "--predictions", "plot.png"]) == 0
    assert "°C@0.9" in capsys.readouterr().out
    assert (tmp_path / "plot.png").stat().st_size > 10_000
