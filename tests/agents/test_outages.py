"""After an outage or a warm-up, a learner predicts as well as on the clean signal."""

import gymnasium as gym
import numpy as np
import pytest
from support import (
    ScriptedEnv,
    collect_transitions,
    compute_max_backend_error,
    make_series_transitions,
)

from psu_agents import Observation, Question, Reward, load_agent, make_agent

ROW_COUNT = 6000
ROWS = np.arange(ROW_COUNT)
NOISE = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
CLEAN = 500 + 5 * np.sin(ROWS * np.pi / 12) + 0.5 * NOISE[0]
QUESTIONS = [Question("next", Observation(0)), Question("sum", Observation(0), 0.9)]


def make_predictor(**settings):
    return make_agent(ScriptedEnv(None), questions=QUESTIONS, seed=0, **settings)


def compute_late_errors(signal, **settings):
    """The RMSE of each question on late rows, in units of the signal."""
    predictions = make_predictor(**settings).learn(make_series_transitions(signal[:, None]))
    rows = np.arange(len(signal) - 1200, len(signal) - 200)
    future = signal[rows[:, None] + 2 + np.arange(190)]
    returns = np.column_stack([future[:, 0], future @ 0.9 ** np.arange(190)])
    return np.sqrt(((predictions[rows] - returns) ** 2).mean(axis=0))


def replace_rows(mask, values):
    return np.where(mask, values, CLEAN)


DISTURBED = {
    "5 sentinels": replace_rows((ROWS >= 2000) & (ROWS < 2005), -9999),
    "30 sentinels": replace_rows((ROWS >= 2000) & (ROWS < 2030), 1e30),
    "100 sentinels": replace_rows((ROWS >= 2000) & (ROWS < 2100), -9999),
    "1500 zeros": replace_rows((ROWS >= 2000) & (ROWS < 3500), 0),
    "noisy zeros": replace_rows((ROWS >= 2000) & (ROWS < 2200), NOISE[1]),
    "seven outages": replace_rows((ROWS % 600 > 560) & (ROWS < 4300), -9999),
    "scattered sentinels": replace_rows((NOISE[1] > 2.3) & (ROWS < 4700), -9999),
    "zeros at the start": replace_rows(ROWS < 200, 0),
    "noise at the start": replace_rows(ROWS < 200, 1000 * NOISE[1]),
    "lasting shift": CLEAN + 1000 * (ROWS > 2000),
}


@pytest.mark.parametrize("head_baseline", ["autoregressive", "constant"])
@pytest.mark.parametrize("name", DISTURBED)
def test_error_recovers_after_disturbance(name, head_baseline):
    expected = compute_late_errors(CLEAN, head_baseline=head_baseline)
    actual = compute_late_errors(DISTURBED[name], head_baseline=head_baseline)
    assert (actual < 1.5 * expected).all(), actual / expected


@pytest.mark.parametrize("head_baseline", ["autoregressive", "constant"])
def test_error_recovers_after_gradual_warm_up(head_baseline):
    """The warm-up's tail stays in the statistics, so the longer horizon needs more rows."""
    clean = np.tile(CLEAN, 5)
    signal = clean * (1 - np.exp(-np.arange(len(clean)) / 100))
    early_ratios, late_ratios = (
        compute_late_errors(signal[:row_count], head_baseline=head_baseline)
        / compute_late_errors(clean[:row_count], head_baseline=head_baseline)
        for row_count in (ROW_COUNT, len(clean))
    )
    assert early_ratios[0] < 1.5
    assert (late_ratios < 1.5).all(), late_ratios


def test_outage_leaves_input_statistics_as_on_remaining_rows():
    is_outage = (ROWS >= 2000) & (ROWS < 2100)
    agent = make_predictor()
    agent.learn(make_series_transitions(replace_rows(is_outage, -9999)[:, None]))
    count, mean, variance = agent.state_dict()["scales/inputs"][:3, -1]
    assert count == ROW_COUNT - 100
    assert (mean, variance) == pytest.approx([CLEAN.mean(), CLEAN.var()], rel=0.01)


def test_stuck_value_is_predicted_while_it_lasts():
    predictions = make_predictor().learn(
        make_series_transitions(replace_rows(ROWS >= 2000, 0)[:, None])
    )
    assert predictions[2100:] == pytest.approx(0, abs=1e-6)


def test_frequent_exact_level_is_part_of_the_signal():
    is_on = ROWS % 300 < 150
    predictions = make_predictor().learn(make_series_transitions((CLEAN * is_on)[:, None]))
    errors = abs(predictions[:-1, 0] - (CLEAN * is_on)[2:])
    assert (errors[-1500:] > 100).sum() <= 10  # once for each switch


def test_recurring_exact_reward_is_not_a_sentinel():
    generator = np.random.default_rng(0)
    cues = (generator.random(60_000) < 0.01).astype(float)
    rewards = np.where(cues[:-1], -100, generator.normal(size=len(cues) - 1))
    agent = make_agent(ScriptedEnv(None), questions=[Question("reward", Reward())], seed=0)
    predictions = agent.learn(make_series_transitions(cues[:, None], rewards))[cues[1:] == 1, 0]
    assert np.median(predictions[-50:]) == pytest.approx(-100, rel=0.1)


@pytest.mark.parametrize("split", [2010, 2060])
def test_agent_saved_during_outage_continues_exactly(split, tmp_path):
    signal, agent = DISTURBED["100 sentinels"][:2300, None], make_predictor()
    agent.learn(make_series_transitions(signal[: split + 1]))
    agent.save(tmp_path / "agent")
    rest = make_series_transitions(signal[split:])
    assert np.array_equal(load_agent(tmp_path / "agent").learn(rest), agent.learn(rest))


@pytest.mark.parametrize("rule", ["windowed", "thesis"])
def test_kernel_matches_autograd_through_warm_up_and_outages(rule):
    def sample_transition(generator, t, _):
        is_outage = t in (180, 181, 190) or 200 <= t < 245
        value = -999 if is_outage else 100 * (t > 20) + generator.normal()
        return [value], generator.normal(), generator.random() < 0.01

    questions = [*QUESTIONS, Question("if 1", Observation(0), 0.5, action=1)]
    settings = {"hidden_size": 8, "step_size": 0.002, "head_baseline": "autoregressive"}
    env = ScriptedEnv(sample_transition)
    error = compute_max_backend_error(
        env, collect_transitions(env, 270), 30, rule=rule, questions=questions, **settings
    )
    assert error < 1e-3


def test_outage_in_one_column_leaves_other_columns_unharmed():
    table = np.column_stack([DISTURBED["100 sentinels"], np.roll(CLEAN, 6)])
    agent = make_agent(gym.make("Series-v0", data=table, discounts=0), seed=0)
    errors = (agent.learn(make_series_transitions(table))[:-1] - table[2:])[2200:3000]
    assert np.sqrt((errors**2).mean(axis=0)).max() < 0.8  # the noise is 0.5
