"""The Numba backend against the torch reference implementation."""

import gymnasium as gym
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import (
    AGENT_NAMES,
    C9,
    LEARNERS,
    RULES,
    RandomEnv,
    ScriptedEnv,
    collect_transitions,
    compute_max_backend_error,
)

from psu_agents import Observation, Question, Reward


@pytest.mark.parametrize(("name", "rule"), LEARNERS)
@pytest.mark.parametrize("env_id", [C9, "CartPole-v1"])
def test_numba_matches_torch_after_each_step(env_id, name, rule):
    env = gym.make(env_id)
    error = compute_max_backend_error(
        env, collect_transitions(env, 50, seed=1), 1, name=name, rule=rule, hidden_size=35
    )
    assert error < 1e-4


@pytest.mark.parametrize("rule", RULES)
def test_backend_comparison_detects_ten_percent_step_size_mismatch(rule):
    env = gym.make(C9)
    error = compute_max_backend_error(
        env, collect_transitions(env, 50), 50, {"step_size": 0.011}, step_size=0.01, rule=rule
    )
    assert error > 3e-4


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"name": "psu-lstm", "rule": "windowed", "averaging": 0, "trace": 0.9},
        {"name": "psu-action-gru"},
        {"window": 1, "optimizer": "sgd", "loss": "squared"},
        {"name": "cpsr", "rule": "windowed", "window": 200, "practice": 1},
    ],
    ids=str,
)
def test_numba_matches_torch_through_cold_start(settings):
    """Avoids data seed 0, where one gradient is near Adam's epsilon and amplifies rounding."""
    env = gym.make(C9)
    steps = collect_transitions(env, 1000 if "practice" in settings else 700, seed=1)
    assert compute_max_backend_error(env, steps, 1000, hidden_size=12, **settings) < 2e-4


@pytest.mark.parametrize(
    ("observation_size", "settings"),
    [
        (3, {"memory_size": 0}),
        (3, {"readout_size": 0}),
        (3, {"hidden_size": 0}),
        (3, {"last_action": 1, "lag_count": 8, "action_memory_size": 4}),
        (70, {}),
    ],
    ids=str,
)
def test_numba_matches_torch_for_other_architectures_and_wide_observations(
    observation_size, settings
):
    env = RandomEnv(spaces.Box(-1, 1, (observation_size,)), spaces.Discrete(2))
    error = compute_max_backend_error(
        env, collect_transitions(env, 50), 25, step_size=0.003, **settings
    )
    assert error < 1e-3


@pytest.mark.parametrize("scales", ["lasting", "recent"])
@pytest.mark.parametrize("rule", RULES)
def test_numba_matches_torch_through_outlier_and_level_shift(rule, scales):
    def sample_transition(generator, t, observation):
        level = 40 * (t > 130) + 1e4 * (t == 70)
        return [level + generator.normal()], float(t % 50 == 0), generator.random() < 0.02

    questions = [
        Question("sum", Observation(0), 0.9),
        Question("later", Reward(), 0.5, then="sum", action=1),
        Question("all", Reward(), 1),
        Question("bounded", Reward(), bounds=(0, 1)),
    ]
    env = ScriptedEnv(sample_transition)
    settings = {"hidden_size": 8, "step_size": 0.002, "questions": questions}
    error = compute_max_backend_error(
        env, collect_transitions(env, 220), 20, rule=rule, scales=scales, **settings
    )
    assert error < 1e-3


sizes = st.integers(1, 6)
leaf_spaces = st.one_of(
    st.builds(spaces.Discrete, sizes, start=st.integers(-2, 2)),
    st.builds(spaces.MultiBinary, sizes),
    st.builds(spaces.MultiDiscrete, st.lists(sizes, min_size=1, max_size=3)),
    st.builds(lambda n, high: spaces.Box(0, high, (n,)), sizes, st.sampled_from([1, 1e-4, 50])),
)
any_space = st.one_of(
    leaf_spaces,
    st.builds(spaces.Tuple, st.lists(leaf_spaces, min_size=1, max_size=2)),
    st.builds(spaces.Dict, st.fixed_dictionaries({"b": leaf_spaces, "a": leaf_spaces})),
)


def perturb_head_bias(agent):
    """At the uniform initial prediction a window's errors can sum to exactly 0. Adam's first step
    would then amplify the rounding error, which differs between the backends."""
    weights = agent.export_network().get_weights()
    weights["heads.bias"] += 0.1
    agent.load_weights(weights)


@given(
    any_space,
    any_space,
    st.sampled_from(AGENT_NAMES),
    st.integers(1, 100),
    st.integers(0, 9),
    st.integers(1, 30),
)
def test_numba_matches_torch_for_any_spaces_sizes_and_batch_sizes(
    observation_space, action_space, name, hidden_size, window, batch_size
):
    env = RandomEnv(observation_space, action_space)
    window = window or int("memory" in name)
    rule = {"rule": "windowed", "window": window, "trace": 0.5} if window else {"rule": "thesis"}
    error = compute_max_backend_error(
        env,
        collect_transitions(env, 30),
        batch_size,
        prepare=perturb_head_bias,
        name=name,
        hidden_size=hidden_size,
        step_size=0.003,
        **rule,
    )
    assert error < 1e-3
