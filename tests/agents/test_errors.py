"""Invalid input, invalid settings and divergence raise clear errors."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import (
    C9,
    R6,
    RandomEnv,
    are_states_equal,
    collect_transitions,
    make_agent_with_scales,
    run_python,
    stack_transitions,
    step_sequentially,
)

from psu_agents import DivergenceError, Observation, Question, make_agent, run

VALID_OBSERVATION = [0.1, 0.2, 0.0, -0.1]


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    ("action", "observation", "kwargs", "message"),
    [
        (0, [0, np.nan, 0, 0], {}, "entry 1 of the observation is nan"),
        (0, [0, 0, 0, np.inf], {}, "finite"),
        (0, [0, 0, 0], {}, r"shape \(4,\)"),
        (0, [VALID_OBSERVATION], {}, r"shape \(4,\)"),
        (0, 1.0, {}, r"shape \(4,\)"),
        (0, ["0", "0", "0", "0"], {}, "must be numbers"),
        (0, (VALID_OBSERVATION, {}), {}, "observation, info = "),
        (-1, VALID_OBSERVATION, {}, "outside Discrete"),
        (2, VALID_OBSERVATION, {}, "outside Discrete"),
        (0.5, VALID_OBSERVATION, {}, "outside Discrete"),
        (np.nan, VALID_OBSERVATION, {}, "finite"),
        (None, VALID_OBSERVATION, {}, "must be numbers"),
        ((np.array(0), None), VALID_OBSERVATION, {}, r"model\.predict\(observation\)\[0\]"),
        (0, VALID_OBSERVATION, {"reward": np.nan}, "reward"),
        (0, VALID_OBSERVATION, {"reward": [1, 2]}, "reward"),
        (0, VALID_OBSERVATION, {"action_probability": 0}, "above 0"),
        (0, VALID_OBSERVATION, {"action_probability": -1.0}, "above 0"),
    ],
)
def test_invalid_step_raises_and_leaves_state_unchanged(
    backend, action, observation, kwargs, message
):
    env = gym.make("CartPole-v1")
    agent = make_agent(env, backend=backend, hidden_size=8)
    step_sequentially(agent, collect_transitions(env, 5))
    before = agent.state_dict()
    with pytest.raises(ValueError, match=message):
        agent.step(action, observation, **kwargs)
    assert are_states_equal(agent.state_dict(), before)
    assert np.isfinite(agent.step(np.int8(1), np.array(VALID_OBSERVATION, np.float64))).all()


def test_box_action_accepts_float64_and_rejects_out_of_bounds():
    agent = make_agent(RandomEnv(spaces.Discrete(3, start=-1), spaces.Box(-0.7, 0.7, (1,))))
    agent.reset(-1)
    assert np.isfinite(agent.step([0.7], 1)).all()
    with pytest.raises(ValueError, match=r"action is 0\.8"):
        agent.step([0.8], 1)
    with pytest.raises(ValueError, match="observation is 2"):
        agent.step([0.0], 2)


def test_step_without_reset_raises():
    agent = make_agent(gym.make(R6))
    for ending in ("terminated", "truncated", "truncated"):
        with pytest.raises(RuntimeError, match=r"agent\.reset"):
            agent.step(0, [1, 0])
        agent.reset([1, 0])
        agent.step(0, [1, 0], **{ending: True})


def test_batch_is_validated_before_any_update():
    env = gym.make(C9)
    agent = make_agent(env, behaviour="uniform")
    steps = stack_transitions(env, collect_transitions(env, 5000))
    before = agent.state_dict()
    with pytest.raises(ValueError, match="in order"):
        agent.learn(steps._replace(observation=steps.observation[::-1]))
    with pytest.raises(ValueError, match=r"shape \(5000,\)"):
        agent.learn(steps._replace(action=steps.action[1:]))
    steps.action[-1] = 3
    with pytest.raises(ValueError, match="action is 3"):
        agent.learn(steps)
    assert are_states_equal(agent.state_dict(), before)


@pytest.mark.parametrize("field", ["observation", "next_observation", "reward"])
@pytest.mark.parametrize("row", [0, 57, 199])
def test_nan_in_batch_is_reported_with_row_index(field, row):
    env = gym.make("CartPole-v1")
    steps = stack_transitions(env, collect_transitions(env, 200))
    getattr(steps, field)[row] = np.nan
    with pytest.raises(ValueError, match=rf"transition {row} .* is nan"):
        make_agent(env).learn(steps)


def test_policy_question_requires_behaviour_unless_frozen():
    agent = make_agent(gym.make(C9))
    white = np.eye(6)[0]
    agent.reset(white)
    with pytest.raises(ValueError, match=r'(?s)wander:magenta.*behaviour="uniform"'):
        agent.step(0, white)
    agent.learning = False
    assert len(agent.step(0, white)) == 45


def test_action_with_zero_behaviour_probability_raises():
    env = gym.make(R6, questions=[Question("q", policy=[1, 0])])
    agent = make_agent(env, behaviour=[1, 0])
    agent.reset([1, 0])
    with pytest.raises(ValueError, match="probability 0"):
        agent.step(1, [1, 0])


def test_behaviour_must_cover_target_policy_actions():
    env = gym.make(C9)
    with pytest.raises(ValueError, match=r"wander:magenta.*never takes action 2"):
        make_agent(env, behaviour=[0.5, 0.5, 0])
    with pytest.raises(ValueError, match="never takes action 2"):
        run(make_agent(env), env, 10, policy=[0.5, 0.5, 0])


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", ["psu-lstm", "psu-action-gru"])
@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Question("q", 2 * Observation(1), bounds=(0, 1)), "'q': its TD target came to 2"),
        (Question("q", discount=2 * Observation(1)), "'q': its discount came to 2"),
    ],
)
def test_out_of_range_td_target_or_discount_raises_and_agent_remains_usable(
    backend, name, question, message
):
    settings = {"questions": [question], "backend": backend, "seed": 0}
    agent, clone = (make_agent(gym.make(R6), name, **settings) for _ in range(2))
    valid_steps = [([1, 0], 0, 0.0, [1, 0], False, False)] * 20
    step_sequentially(agent, valid_steps)
    step_sequentially(clone, valid_steps)
    with pytest.raises(ValueError, match=message):
        agent.step(0, [0, 1])
    assert np.array_equal(
        step_sequentially(agent, valid_steps, False), step_sequentially(clone, valid_steps, False)
    )


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(("env_id", "step_size"), [(R6, 1e7), ("CartPole-v1", 10)])
def test_divergence_error_reports_step_and_remedy(backend, env_id, step_size):
    env = gym.make(env_id)
    agent = make_agent(env, "psu-lstm", step_size=step_size, backend=backend, seed=0)
    with pytest.raises(DivergenceError, match=r"at step \d.*step_size below") as error:
        run(agent, env, 2000, seed=0)
    assert 0 < error.value.step < 2000


def test_finite_divergence_of_exponential_normalization_raises():
    env = gym.make("CartPole-v1")
    agent = make_agent_with_scales(env, step_size=0, seed=0, scales="recent")
    agent.load_weights(agent.export_network().get_weights() | {"heads.bias": np.full(20, 50)})
    with pytest.raises(DivergenceError):
        run(agent, env, 2000, seed=0)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["psu-lsmt"], {}, "Did you mean 'psu-lstm'"),
        (["lstm"], {"hiden_size": 3}, "Did you mean 'hidden_size'"),
        (["lstm"], {"window": 3}, 'rule="windowed"'),
        (["lstm"], {"hidden_size": 0}, "at least 1"),
        ([], {"hidden_size": 10**6}, "at most"),
        (
            ["psu-action-gru"],
            {"hidden_size": 4096, "questions": [Question(f"{i}") for i in range(2000)]},
            "past the limit",
        ),
        (["psu-memory"], {"rule": "thesis"}, "use psu-action-gru"),
        (["psu-action-gru"], {"memory_size": 8}, "no setting 'memory_size'"),
        ([], {"scales": "recent"}, "scales must be 'lasting'"),
        ([], {"preset": "fast"}, "preset must be"),
        (["lstm"], {"preset": "table"}, "networks with memory"),
        ([], {"memory_module": "custom"}, "pass memory="),
        ([], {"step_size": -1}, "at least 0"),
        ([], {"backend": "jax"}, "'numba' or 'torch'"),
        ([], {"backend": "numba", "device": "cuda"}, 'backend="torch"'),
        ([], {"device": "gpu"}, "device"),
        ([], {"device": "cuda:99"}, "cannot use the device 'cuda:99'"),
        ([], {"behaviour": [0.2, 0.2]}, "sum to 1"),
        ([], {"questions": []}, "ask 1 to"),
    ],
)
def test_invalid_settings_raise(arguments, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_agent(gym.make(R6), *arguments, **settings)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (R6, r"gym\.make\('RingWorld"),
        (
            RandomEnv(spaces.Box(0, 255, (84, 84, 3), np.uint8), spaces.Discrete(2)),
            "ResizeObservation",
        ),
        (RandomEnv(spaces.Discrete(10**9), spaces.Discrete(2)), "limit"),
        (RandomEnv(spaces.Text(5), spaces.Discrete(2)), "not supported"),
    ],
)
def test_unsupported_environments_raise(env, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_agent(env)


def test_load_weights_rejects_shape_mismatch():
    env = gym.make(R6)
    with pytest.raises(ValueError, match="same settings"):
        make_agent(env).load_weights(make_agent(env, hidden_size=3).export_network().state_dict())


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with a Linux limit")
def test_oversized_arguments_raise_before_allocation():
    code = """
        import resource, gymnasium as gym, pytest
        from psu_agents import Question, Sweep, make_agent, run, run_sweep
        from support import C9, R6, RandomEnv

        env = gym.make(R6)
        agent = make_agent(env)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        for invalid_call in [
            lambda: gym.make(C9, size=1e5),
            lambda: gym.make(R6, size=1e9),
            lambda: gym.make(R6, size=1e6, depth=1000),
            lambda: gym.make_vec(R6, 10**6, depth=100),
            lambda: make_agent(RandomEnv(gym.spaces.Discrete(10**10), env.action_space)),
            lambda: make_agent(RandomEnv(*[gym.spaces.Discrete(2000)] * 2), "action-gru"),
            lambda: make_agent(env, window=1e9),
            lambda: run(agent, env, 1e15),
            lambda: run_sweep(Sweep(R6, seeds=range(10**12))),
        ]:
            with pytest.raises(ValueError, match=r"limit|at most"):
                invalid_call()
        print("rejected")
    """
    assert run_python(code) == "rejected"
