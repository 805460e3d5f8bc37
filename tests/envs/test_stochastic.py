"""Stochastic worlds, against sums over all histories and against roll-outs."""

import copy
import pickle
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from stable_baselines3.common.env_checker import check_env as check_for_sb3
from support import R6, collect_transitions

from ringcompass_envs import Observation, Question, Questions, Reward, World, WorldEnv, solve
from ringcompass_envs.worlds.tmaze import EAST, NORTH, SOUTH, WEST

seeds = st.integers(0, 2**32)
ENV_CASES = [("Tiger-v0", {}), ("TMaze-v0", {"size": 2}), (R6, {"slip": 0.3}), ("POMDP-v0", {})]


@pytest.fixture(params=ENV_CASES, ids=lambda pair: pair[0])
def env_case(request, tmp_path):
    path = tmp_path / "coin.pomdp"
    path.write_text(
        "states: 3 actions: 2 observations: 2\nT: * uniform O: * 1 0 .5 .5 0 1 R: 0 : * : 1 : * 2"
    )
    env_id, settings = request.param
    return env_id, {"path": str(path)} if env_id == "POMDP-v0" else settings


def make_random_model(seed):
    rng = np.random.default_rng(seed)
    states = rng.integers(2, 5)
    actions = rng.integers(1, 4)
    symbols = rng.integers(1, 4)

    def sample_rows(*shape):
        weights = rng.random(shape) * (rng.random(shape) < 0.6)
        weights[..., 0] += weights.sum(axis=-1) == 0
        return weights / weights.sum(axis=-1, keepdims=True)

    terminal = np.append(False, rng.random(states - 1) < 0.25)
    start = sample_rows(states) * ~terminal + 0.1 * (np.arange(states) == 0)
    return {
        "transitions": sample_rows(actions, states, states),
        "emissions": sample_rows(actions, states, symbols),
        "rewards": rng.normal(size=(actions, states, states, symbols)),
        "start": start / start.sum(),
        "terminal": terminal,
    }


def enumerate_belief(model, history):
    """Return the probability of each last state, by summing over all state sequences."""
    states = len(model["start"])
    weights = np.zeros(states)
    for path in product(range(states), repeat=len(history) + 1):
        probability = model["start"][path[0]]
        for (action, symbol, ended), state, next_state in zip(
            history, path, path[1:], strict=False
        ):
            probability *= (
                model["transitions"][action, state, next_state]
                * model["emissions"][action, next_state, symbol]
            )
            probability *= model["terminal"][next_state] == ended
        weights[path[-1]] += probability
    return weights / weights.sum()


@given(seeds)
def test_the_belief_equals_the_enumeration_of_histories(seed):
    model = make_random_model(seed)
    env = WorldEnv(World.stochastic(**model))
    history = []
    assert env.reset(seed=seed)[1]["belief"] == pytest.approx(model["start"])
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=4):
        observation, _, terminated, _, info = env.step(action)
        history.append((action, observation.argmax(), terminated))
        assert info["belief"] == pytest.approx(enumerate_belief(model, history), abs=1e-12)
        assert info["gvf_expected"] == pytest.approx(info["belief"] @ env.answers)
        if terminated:
            break


def make_questions(model, seed):
    """One question reads the observation before its step, in its policy and in its cumulant."""
    rng = np.random.default_rng(seed)
    actions, _, symbols = model["emissions"].shape
    policies = rng.dirichlet(np.ones(actions), symbols + 1)
    cumulants = rng.normal(size=symbols + 1)

    def get_symbol(observations):
        return np.where(observations.any(axis=1), observations.argmax(axis=1), symbols)

    return (policies, cumulants), [
        Question("return", Reward() + Observation(0), 0.9 * (1 - 0.5 * Observation(0))),
        Question(
            "previous symbol",
            lambda t: cumulants[get_symbol(t.observation)],
            0.5,
            policy=lambda observation: policies[get_symbol(observation)],
            then="return",
        ),
    ]


@given(seeds)
def test_the_answers_are_the_fixed_point_of_the_td_target(seed):
    model = make_random_model(seed)
    (policies, cumulants), questions = make_questions(model, seed)
    world = World.stochastic(questions=questions, **model)
    probabilities = model["transitions"][..., None] * model["emissions"][:, None]
    is_symbol_0 = np.arange(probabilities.shape[-1]) == 0
    is_nonterminal = ~model["terminal"]
    reached = (
        np.vstack([probabilities[:, is_nonterminal].any(axis=(0, 1)).T, is_nonterminal])
        & is_nonterminal
    )

    def compute_max_residual(values):
        first_values, second_values = (
            values[:-1, :, q].T * is_nonterminal[:, None] for q in range(2)
        )
        first = (
            probabilities
            * (model["rewards"] + is_symbol_0 + 0.9 * (1 - 0.5 * is_symbol_0) * first_values)
        ).sum((2, 3))
        second = cumulants[:, None] + policies @ (
            probabilities * (second_values + first_values) / 2
        ).sum((2, 3))
        targets = np.stack(np.broadcast_arrays(first.mean(axis=0), second), axis=-1)
        return abs(targets - values)[reached].max()

    values = solve(world)
    assert compute_max_residual(values) < 1e-9 < compute_max_residual(values + 1)
    assert not values[:, ~is_nonterminal].any()
    assert solve(world, questions[:1])[is_nonterminal, 0] == pytest.approx(
        values[-1, is_nonterminal, 0]
    )


@pytest.mark.parametrize("seed", range(4))
def test_roll_outs_agree_with_the_answers(seed):
    model = make_random_model(seed)
    questions = [Question("return", Reward() + Observation(0), 0.5)]
    env = WorldEnv(World.stochastic(questions=questions, **model))
    returns = np.zeros(3000)
    expected = env.reset(seed=seed)[1]["gvf_expected"][0]
    actions = np.random.default_rng(seed).integers(env.action_space.n, size=(len(returns), 12))
    for episode, episode_actions in enumerate(actions.tolist()):
        env.reset()
        for t, action in enumerate(episode_actions):
            observation, reward, terminated, *_ = env.step(action)
            returns[episode] += 0.5**t * (reward + observation[0])
            if terminated:
                break
    error = returns.std() / len(returns) ** 0.5
    assert abs(returns.mean() - expected) < 4 * error < 0.15


@pytest.mark.parametrize("size", [5, 300])
def test_belief_stays_normalized_and_supports_the_true_state(size):
    env = gym.make(R6, size=size, slip=0.01).unwrapped
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=20_000).tolist():
        info = env.step(action)[4]
        assert info["belief"][info["state"]] > 0
    assert (info["belief"].sum(), info["belief"].min() >= 0) == (pytest.approx(1, abs=1e-14), True)


def test_tiger_has_the_published_beliefs_and_rewards():
    env = gym.make("Tiger-v0")
    assert not env.reset(seed=0)[0].any()
    observation, reward, *_, info = env.step(0)
    assert (reward, info["belief"][observation.argmax()]) == (-1, pytest.approx(0.85))
    answers = dict(zip(env.unwrapped.questions.names, info["gvf_expected"], strict=True))
    doors = sorted(answers[f"reward if open-{side}"] for side in ("left", "right"))
    assert doors == pytest.approx([-83.5, -6.5])
    assert env.step(1 + info["state"])[1] == -100


@pytest.mark.parametrize(("cue", "turn", "reward"), [(0, NORTH, 1), (0, SOUTH, 0), (1, SOUTH, 1)])
def test_tmaze_rewards_the_correct_turn_and_penalizes_other_moves(cue, turn, reward):
    env = gym.make("TMaze-v0", size=4)
    assert env.reset(options={"state": cue})[0].argmax() == cue
    steps = [env.step(action) for action in [EAST] * 4 + [turn]]
    assert [step[0].argmax() for step in steps] == [2, 2, 2, 3, 4]
    assert [step[1:3] for step in steps] == [(0, False)] * 4 + [(reward, True)]
    env.reset()
    steps = [env.step(action) for action in (WEST, EAST, NORTH, EAST, EAST)]
    assert [(step[0].argmax(), step[1]) for step in steps[:3]] == [(2, -0.25), (2, 0), (2, -0.25)]
    assert [step[2:4] for step in steps[-2:]] == [(False, False), (False, True)]


def test_ring_slip_frequency_matches_slip():
    env = gym.make(R6, slip=0.25)
    states = [env.reset(seed=0)[1]["state"], *(env.step(0)[4]["state"] for _ in range(4000))]
    assert (np.diff(states) == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert env.unwrapped.answers[[0, 4], 0].tolist() == [0.25, 0.75]
    assert list(gym.make(R6).reset()[1]) == ["gvf_values", "state"]


@pytest.mark.filterwarnings("error")
def test_each_id_passes_the_checkers_renders_pickles_and_follows_its_seed(env_case):
    env = gym.make(env_case[0], render_mode="rgb_array", **env_case[1])
    check_env(env.unwrapped)
    check_for_sb3(gym.make(env_case[0], **env_case[1]), warn=True)
    assert data_equivalence(collect_transitions(env, 50, 1), collect_transitions(env, 50, 1))
    assert not data_equivalence(collect_transitions(env, 50, 1), collect_transitions(env, 50, 2))
    env.reset()
    clones = [env, pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    first, *others = ((clone.step(0), clone.render(), clone.reset()) for clone in clones)
    assert all(data_equivalence(first, other) for other in others)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_native_vector_agrees_with_the_synchronous_one(env_case, mode):
    settings = env_case[1] | {"max_episode_steps": 7}
    native = gym.make_vec(env_case[0], 3, autoreset_mode=mode, **settings)
    sync = gym.make_vec(env_case[0], 3, "sync", {"autoreset_mode": mode}, **settings)
    assert data_equivalence(native.reset(seed=3), sync.reset(seed=3), exact=True)
    for uniforms in np.random.default_rng(0).random((60, 3)):
        actions = 1 * (uniforms < 0.3)
        step = native.step(actions)
        assert data_equivalence(step, sync.step(actions), exact=True)
        if mode is AutoresetMode.DISABLED and (ended := step[2] | step[3]).any():
            resets = (envs.reset(options={"reset_mask": ended}) for envs in (native, sync))
            assert data_equivalence(*resets, exact=True)


@pytest.mark.parametrize("container", [list, Questions])
@pytest.mark.parametrize("env_id", [R6, "Tiger-v0"])
def test_a_spec_with_questions_survives_json(env_id, container):
    questions = [
        Question("a", Reward(), 0.5 * (1 - Observation(1)), action=1, then="b"),
        Question("b", Observation(0), bounds=(0, 1), guess=0.2),
    ]
    spec = EnvSpec.from_json(gym.make(env_id, questions=container(questions)).spec.to_json())
    assert gym.make(spec).unwrapped.questions == Questions(questions)


def test_sparse_tables_give_the_same_world_as_dense_ones():
    model = make_random_model(1)
    model["rewards"] = model["rewards"][..., 0]
    tables = {key: [*map(csr_array, model[key])] for key in ("transitions", "emissions", "rewards")}
    assert solve(World.stochastic(**model | tables)) == pytest.approx(
        solve(World.stochastic(**model))
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transitions": [[[0.5, 0.4], [0, 1]]]}, r"transitions\[0, 0\] .* sum is 0.9"),
        ({"transitions": [[[2, -1], [0, 1]]]}, "negative"),
        ({"transitions": [[[np.nan, 1], [0, 1]]]}, "sum is nan"),
        ({"transitions": [[1, 0], [0, 1]]}, "three axes"),
        ({"transitions": np.ones((1, 3, 2)) / 2}, "action, state, next state"),
        ({"emissions": np.ones((2, 2, 1))}, "action, next state, symbol"),
        ({"emissions": np.ones((1, 3, 1))}, "action, next state, symbol"),
        ({"rewards": [1, 2, 3]}, "rewards must be a number"),
        ({"rewards": np.inf}, "finite"),
        ({"start": [0.2, 0.2]}, "start must be"),
        ({"start": 1, "terminal": [1]}, "terminal state"),
        ({"terminal": [2]}, "terminal must list"),
        ({"first_symbols": [0, 5]}, "first_symbols"),
    ],
)
def test_invalid_model_raises(change, cause):
    with pytest.raises(ValueError, match=cause):
        World.stochastic(**{"transitions": [np.eye(2)], "emissions": [np.eye(2)]} | change)
