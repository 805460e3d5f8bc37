import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as check_for_sb3
from support import C5, C9, ENV_IDS, GOAL, R2, R6, collect_transitions

from ringcompass_envs import FORWARD, LEFT, RIGHT, Question, World
from ringcompass_envs.worlds.ring import RingWorld


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_both_checkers_pass_without_a_warning(env_id):
    check_env(gym.make(env_id, render_mode="rgb_array").unwrapped)
    check_for_sb3(gym.make(env_id), warn=True, skip_render_check=False)
    assert gym.spec(env_id).to_json()


@pytest.mark.parametrize("env_id", ENV_IDS[:-1])
def test_seed_determines_trajectory_also_after_pickle_and_deepcopy(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    steps = collect_transitions(env, 100, seed=1)
    assert not data_equivalence(steps, collect_transitions(env, 100, seed=2))
    assert data_equivalence(steps, collect_transitions(env, 100, seed=1))
    clones = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    expected = env.step(0), env.reset()
    assert all(data_equivalence((clone.step(0), clone.reset()), expected) for clone in clones)


@pytest.mark.parametrize(("env_id", "count"), [(R2, 2), (R6, 6), (C5, 20), (C9, 45), (GOAL, 45)])
def test_observation_and_info_are_copies(env_id, count):
    env = gym.make(env_id)
    observation, info = env.reset(options={"state": 3})
    expected = copy.deepcopy((observation, info))
    assert (info["state"], len(info["gvf_values"])) == (3, count)
    observation[:] = 7
    info["gvf_values"][:] = 7
    assert data_equivalence(env.reset(options={"state": 3}), expected)


def test_compass_has_the_documented_transitions_and_observations():
    env = gym.make(C9)
    env.reset(options={"state": (1 * 6 + 1) * 4})
    results = [env.step(a) for a in (FORWARD, FORWARD, LEFT, FORWARD, LEFT, FORWARD, RIGHT)]
    assert [info["state"] for *_, info in results] == [4, 4, 7, 3, 2, 26, 27]
    assert [observation.argmax() for observation, *_ in results] == [1, 1, 0, 5, 0, 0, 4]
    assert gym.make(C5).reset(options={"state": 3})[0].tolist() == [0, 0, 0, 0, 1, 0]


def test_goal_rewards_each_step_that_ends_in_its_cell_for_64_steps():
    env = gym.make(GOAL)
    env.reset(options={"state": (2 * 6 + 2) * 4 + 1})
    steps = [env.step(action) for action in [FORWARD, LEFT, FORWARD] + [LEFT] * 61]
    assert [step[1] for step in steps[:4]] == [1, 1, 0, 0]
    assert [step[3] for step in steps] == [False] * 63 + [True]


def test_starts_are_uniform():
    env = gym.make(R6)
    env.reset(seed=0)
    frequencies = np.bincount([env.reset()[1]["state"] for _ in range(2000)]) / 2000
    assert frequencies == pytest.approx([0.2] * 5, abs=0.03)


@pytest.mark.parametrize(("env_id", "size"), [(R6, 5), (R6, 200), (C9, 1), (C9, 6), (C5, 80)])
@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_each_state_has_its_own_rendering(env_id, size, mode):
    env = gym.make(env_id, size=size, render_mode=mode).unwrapped
    assert len({np.asarray(env.render_state(state)).tobytes() for state in range(4)}) == 4


@pytest.mark.parametrize("action", [-1, 3, 1.0, "0", None, np.array([0, 1])])
def test_invalid_action_raises_and_keeps_the_state(action):
    env = gym.make(C9).unwrapped
    env.reset(options={"state": 50})
    with pytest.raises(ValueError, match="integer from 0 to 2"):
        env.step(action)
    assert env.state == 50


@pytest.mark.parametrize(
    ("make_invalid_call", "cause"),
    [
        (lambda: gym.make(C9, size=0), "at least 1"),
        (lambda: gym.make(C9, size=10**6), "at most 256"),
        (lambda: gym.make(R6, size=2.5), "whole number"),
        (lambda: gym.make(R6, size=1e6, depth=100), "limit"),
        (lambda: gym.make(GOAL, size=3), "larger size"),
        (lambda: gym.make(R6).reset(options={"state": 5}), "at most 4"),
        (lambda: gym.make(R6).reset(options={"start": 1}), "only option"),
        (lambda: World(np.array([[2], [0]]), np.array([0, 1]), [Question("q")]), "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(make_invalid_call, cause):
    with pytest.raises(ValueError, match=cause):
        make_invalid_call()


@pytest.mark.parametrize("name", ["behaviour", "questions"])
def test_behaviour_and_questions_are_read_only(name):
    for env in (gym.make("RingWorld-v0").unwrapped, gym.make_vec("RingWorld-v0", 2)):
        with pytest.raises(AttributeError):
            setattr(env, name, getattr(env, name))


def test_subclass_metadata_keeps_the_render_modes():
    class SlowRingWorld(RingWorld):
        metadata = {"render_fps": 1}  # noqa: RUF012

    env = SlowRingWorld(render_mode="ansi")
    env.reset(options={"state": 0})
    assert (env.metadata["render_fps"], env.render()[:3]) == (1, "[*]")
