import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from support import ENV_IDS, GOAL, R6

from ringcompass_envs import WorldVectorEnv


def collect_results(envs, mode):
    envs.action_space.seed(0)
    results = [envs.reset(seed=3)]
    for step in range(30):
        results.append(envs.step(envs.action_space.sample()))
        mask = results[-1][3] if mode is AutoresetMode.DISABLED else np.zeros(4, bool)
        if (mask := mask | (step == 2) & (np.arange(4) == 1)).any():  # staggers the episodes
            results.append(envs.reset(options={"reset_mask": mask}))
    return results


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env_id", [R6, GOAL])
def test_native_vector_agrees_with_the_synchronous_one(env_id, mode):
    native = gym.make_vec(env_id, 4, max_episode_steps=7, autoreset_mode=mode)
    sync = gym.make_vec(env_id, 4, "sync", {"autoreset_mode": mode}, max_episode_steps=7)
    for actual, expected in zip(
        collect_results(native, mode), collect_results(sync, mode), strict=True
    ):
        assert data_equivalence(actual, expected, exact=True)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_every_id_is_native_and_takes_the_same_keywords(env_id):
    envs = gym.make_vec(env_id, 2, size=4, render_mode="ansi")
    envs.reset(options={"state": 1})
    assert isinstance(envs, WorldVectorEnv)
    assert (
        envs.render()
        == (gym.make(env_id, size=4, render_mode="ansi").unwrapped.render_state(1),) * 2
    )


@pytest.mark.parametrize("actions", [[0, -1], [0, 2], [0], [0.0, 1.0]])
def test_invalid_actions_raise(actions):
    envs = gym.make_vec(R6, 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    with pytest.raises(ValueError, match="2 integers from 0 to 1"):
        envs.step(actions)


def test_vector_reports_the_seed_of_its_reset():
    envs = gym.make_vec("RingWorld-v0", 3)
    envs.reset(seed=41)
    envs.reset()
    assert envs.np_random_seed == 41
