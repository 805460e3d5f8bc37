import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from scipy.signal import lfilter

import ringcompass_envs  # noqa: F401

ENV_ID = "TraceConditioning-v0"


def collect_steps(steps, **settings):
    env = gym.make(ENV_ID, **settings).unwrapped
    results = [env.reset(seed=0), *(env.step(0)[::4] for _ in range(steps))]
    return np.array([observation for observation, _ in results]), np.array(
        [info["gvf_values"][0] for _, info in results]
    )


def find_pulses(signal):
    """Return the onsets and lengths of the complete pulses."""
    edges = np.flatnonzero(np.diff(signal, prepend=0))
    starts, ends = edges[: len(edges) // 2 * 2].reshape(-1, 2).T
    return starts, ends - starts


def test_stimuli_have_the_documented_timing():
    observations, _ = collect_steps(100_000, interval=10, distractors=3)
    us_onsets, us_lengths = find_pulses(observations[:, 0])
    cs_onsets, cs_lengths = find_pulses(observations[:, 1])
    assert (set(us_lengths), set(cs_lengths)) == ({2}, {4})
    assert set(us_onsets - cs_onsets[: len(us_onsets)]) == set(range(7, 14))
    assert set(cs_onsets[1:] - us_onsets[: len(cs_onsets) - 1]) == set(range(80, 121))
    for distractor in (1, 2, 3):
        starts, lengths = find_pulses(observations[:, 1 + distractor])
        assert set(lengths) == {4}
        assert len(starts) / (observations[:, 1 + distractor] == 0).sum() == pytest.approx(
            0.1 / distractor, 0.06
        )


@pytest.mark.parametrize("interval", [3, 30, 100])
def test_answers_equal_mean_empirical_returns(interval):
    observations, answers = collect_steps(200_000, interval=interval, distractors=0)
    returns = lfilter([1], [1, 1 / interval - 1], observations[:0:-1, 0])[::-1][:-2000]
    levels = np.unique(answers[: len(returns)], return_inverse=True)[1]
    counts = np.bincount(levels)

    def compute_max_bias(predictions):
        return abs(np.bincount(levels, returns - predictions[: len(returns)]) / counts)[
            counts > 500
        ].max()

    assert compute_max_bias(answers) < 0.03 < compute_max_bias(answers[1:])


@pytest.mark.filterwarnings("error")
def test_env_passes_the_checker_and_pickles():
    check_env((env := gym.make(ENV_ID, render_mode="rgb_array")).unwrapped)
    env.reset(seed=0)
    clone = pickle.loads(pickle.dumps(env))
    assert data_equivalence(*([each.step(0) for _ in range(300)] for each in (env, clone)))
