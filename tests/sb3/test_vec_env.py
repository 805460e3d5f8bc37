"""``PSUVecEnv``: features from a predictor that is trained jointly with the policy."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv
from support import C9, GOAL, RandomEnv, are_states_equal

from psu_agents import Observation, PSUObservation, Question, make_agent, run
from psu_agents.sb3 import PSUVecEnv

SMALL_SETTINGS = {"seed": 0, "hidden_size": 4, "memory_size": 8, "readout_size": 8}
BOX = spaces.Box(-2, 2, (2, 2))
PAIR = spaces.MultiDiscrete([2, 3])


def make_random_envs(observation_space=BOX, action_space=PAIR, num_envs=3, wrap=lambda env: env):
    envs = DummyVecEnv(
        [lambda: wrap(RandomEnv(copy.deepcopy(observation_space), action_space))] * num_envs
    )
    envs.seed(0)
    return envs


def collect_features(envs, steps, reset=True):
    """Take random actions, and return all features, including terminal observations."""
    envs.action_space.seed(0)
    collected = [envs.reset()] if reset else []
    for _ in range(steps):
        features, _, dones, infos = envs.step(
            np.array([envs.action_space.sample() for _ in range(3)])
        )
        collected += [features, *(infos[i]["terminal_observation"] for i in np.flatnonzero(dones))]
    return collected


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (BOX, PAIR),
        (spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2,))),
        (spaces.Tuple([spaces.Discrete(2), PAIR, BOX]), spaces.Discrete(3)),
        (spaces.Dict([("z", spaces.MultiBinary(3)), ("a", PAIR)]), spaces.MultiBinary(2)),
    ],
    ids=["box", "discrete", "tuple", "dict"],
)
def test_frozen_vec_env_matches_wrapper_including_terminal_observations(
    observation_space, action_space
):
    training = PSUVecEnv(make_random_envs(observation_space, action_space), **SMALL_SETTINGS)
    collect_features(training, 40)
    agent = training.agent
    before = training.agent.state_dict()
    actual = PSUVecEnv(make_random_envs(observation_space, action_space), agent, training=False)
    reference = make_random_envs(
        observation_space, action_space, wrap=lambda env: PSUObservation(env, agent)
    )
    collected = collect_features(actual, 40)
    expected = collect_features(reference, 40)
    assert len(collected) > 45
    assert all(are_states_equal(*pair) for pair in zip(collected, expected, strict=True))
    assert actual.observation_space == reference.observation_space
    assert are_states_equal(agent.state_dict(), before)


@pytest.mark.parametrize(("terminates", "expected"), [(True, 1), (False, 2)])
def test_truncation_bootstraps_and_termination_does_not(terminates, expected):
    class OneStepEnv(RandomEnv):
        def step(self, action):
            return 0, 0.0, terminates, True, {}

    questions = [Question("q", 1, 0.5, bounds=(0, 4))]
    space = spaces.Discrete(1)
    envs = PSUVecEnv(
        DummyVecEnv([lambda: OneStepEnv(space, space)] * 3), questions=questions, **SMALL_SETTINGS
    )
    collect_features(envs, 1500)
    assert envs.reset()["predictions"][0, 0] == pytest.approx(expected, abs=0.25)


def test_training_can_pause_and_resume_in_mid_episode():
    envs, reference_envs = (PSUVecEnv(make_random_envs(), **SMALL_SETTINGS) for _ in range(2))
    collect_features(envs, 20)
    collect_features(reference_envs, 20)
    before = envs.agent.fingerprint()
    envs.training = False
    reference_envs.agent.learning = False
    for actual, reference in zip(
        collect_features(envs, 5, False), collect_features(reference_envs, 5, False), strict=True
    ):
        assert actual["predictions"] == pytest.approx(reference["predictions"], abs=1e-4)
    assert envs.agent.fingerprint() == before
    envs.training = True
    collect_features(envs, 20, False)
    assert envs.agent.fingerprint() != before


def test_training_uses_only_questions_without_action_probabilities():
    envs = PSUVecEnv(make_vec_env(GOAL, 3), **SMALL_SETTINGS)
    collect_features(envs, 3)
    assert envs.agent.steps == 9
    agent = make_agent(gym.make(C9))
    run(agent, gym.make(C9), 20)
    with pytest.raises(ValueError, match=r"wander:magenta.*training=False"):
        PSUVecEnv(make_vec_env(C9, 3), agent)
    features = collect_features(PSUVecEnv(make_vec_env(C9, 3), agent, False), 1)[1]
    assert features["predictions"].shape == (3, 45)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: PSUVecEnv(gym.make_vec(GOAL, 2)), "make_vec_env"),
        (lambda: PSUVecEnv(gym.make(GOAL)), "make_vec_env"),
        (lambda: PSUVecEnv(PSUVecEnv(make_random_envs())), "already"),
        (lambda: PSUVecEnv(make_random_envs(), make_agent(gym.make(GOAL))), "was made for"),
        (
            lambda: PSUVecEnv(make_random_envs(), PSUVecEnv(make_random_envs()).agent, window=3),
            "leave it or agent=",
        ),
        (lambda: PSUVecEnv(make_random_envs(), name="lstm"), "one stream only"),
        (
            lambda: PSUVecEnv(make_random_envs(), questions=[Question("q", Observation(9))]),
            "outside",
        ),
    ],
)
def test_invalid_arguments_raise(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call()
