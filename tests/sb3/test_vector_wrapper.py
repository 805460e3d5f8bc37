"""``PSUVectorObservation`` and ``AppendReward``."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import SMALL_MEMORY, RandomEnv, ScriptedEnv, run_python

from psu_agents import AppendReward, PSUVectorObservation, make_agent

SPACE = spaces.Dict(cue=spaces.Discrete(3), sensor=spaces.Box(-5, 5, (2,)))


def make_envs(mode=AutoresetMode.NEXT_STEP, count=2):
    factories = [lambda: RandomEnv(spaces.Dict(SPACE.spaces.copy()), spaces.Discrete(2))] * count
    return SyncVectorEnv(factories, autoreset_mode=mode)


def collect_episode_features(envs, step_count):
    """Return the features of every observation of one sub-environment, in order."""
    mode, collected = envs.unwrapped.autoreset_mode, [envs.reset(seed=0)[0][0]]
    while len(collected) < step_count:
        features, _, terminated, truncated, info = envs.step([1])
        if (terminated | truncated)[0] and mode == AutoresetMode.SAME_STEP:
            collected.append(info["final_obs"][0])
        collected.append(features[0])
        if (terminated | truncated)[0] and mode == AutoresetMode.DISABLED:
            collected.append(envs.reset(options={"reset_mask": np.array([True])})[0][0])
    return np.array(collected[:step_count])


def test_autoreset_modes_give_the_same_features_and_saving_keeps_them(tmp_path):
    trained = PSUVectorObservation(make_envs(count=1), **SMALL_MEMORY, seed=0)
    collect_episode_features(trained, 300)
    trained.save(tmp_path / "wrapper")
    trained.training = False
    expected, steps = collect_episode_features(trained, 80), trained.agent.steps
    for mode in AutoresetMode:
        loaded = PSUVectorObservation.load(tmp_path / "wrapper", make_envs(mode, 1), training=False)
        assert np.array_equal(collect_episode_features(loaded, 80), expected)
        assert loaded.agent.steps == steps
    assert expected[0] in trained.single_observation_space


@pytest.mark.parametrize("mode", AutoresetMode)
def test_predictor_learns_from_each_step_and_from_no_reset(mode):
    envs = PSUVectorObservation(make_envs(mode, 1), **SMALL_MEMORY, seed=0)
    reference = PSUVectorObservation(make_envs(count=1), **SMALL_MEMORY, seed=0)
    for wrapper in (envs, reference):
        collect_episode_features(wrapper, 100)
    assert 80 < envs.agent.steps < 99
    assert envs.agent.fingerprint() == reference.agent.fingerprint()


def test_features_are_scaled_whatever_the_units():
    def make_env():
        return ScriptedEnv(lambda generator, *_: (1e6 + 1e4 * generator.normal(size=1), 0.0))

    envs = PSUVectorObservation(SyncVectorEnv([make_env]), **SMALL_MEMORY, seed=0)
    features = collect_episode_features(envs, 600)[300:]
    assert abs(features).max() < 5
    assert features[:, 0].std() > 0.2


def test_unclipped_actions_and_no_sb3():
    code = """
        import sys
        sys.modules["stable_baselines3"] = None
        import gymnasium as gym
        from psu_agents import PSUVectorObservation

        envs = PSUVectorObservation(gym.make_vec("Pendulum-v1", 2))
        envs.reset()
        envs.step([[9.0], [-9.0]])
        print(envs.agent.steps)
    """
    assert run_python(code) == "2"


def test_invalid_arguments_raise(tmp_path):
    with pytest.raises(TypeError, match=r"gym\.make_vec"):
        PSUVectorObservation(gym.make("CartPole-v1"))
    make_agent(make_envs(), **SMALL_MEMORY).save(tmp_path / "agent")
    with pytest.raises(ValueError, match="load_agent"):
        PSUVectorObservation.load(tmp_path / "agent", make_envs())


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped|render modes)")
@pytest.mark.parametrize(
    ("space", "key"),
    [
        (spaces.Box(-1, 1, (2,)), -1),
        (spaces.Tuple([spaces.Discrete(2)]), -1),
        (SPACE, "reward"),
        (spaces.Discrete(1), "reward"),
        (spaces.Box(0, 255, (3,), np.uint8), "reward"),
    ],
    ids=str,
)
def test_append_reward_gives_the_last_reward(space, key):
    env = AppendReward(RandomEnv(space, spaces.Discrete(2)))
    assert env.reset(seed=0)[0][key] == 0
    observation, reward, *_ = env.step(0)
    assert observation[key] == pytest.approx(reward)
    assert observation in env.observation_space
    check_env(env, skip_render_check=True)
