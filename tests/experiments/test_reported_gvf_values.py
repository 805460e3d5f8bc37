"""An environment with ``questions`` is scored against the ``gvf_values`` in its ``info``."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from psu_agents import Observation, Question, Questions, Reward, make_agent, run


class CoinFlipEnv(gym.Env):
    questions = Questions([Question("heads", Observation(1)), Question("tails", Observation(0))])
    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, answers=(0.8, 0.2)):
        self.info = {} if answers is None else {"gvf_values": np.array(answers)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.info

    def step(self, action):
        return int(self.np_random.random() < 0.8), 0.0, False, False, self.info


def run_new_agent(env, steps=3000, **settings):
    return run(make_agent(env, seed=0, **settings), env, steps, seed=0)


@pytest.mark.parametrize(
    "make_env", [CoinFlipEnv, lambda: gym.vector.SyncVectorEnv([CoinFlipEnv] * 3)]
)
@pytest.mark.parametrize("settings", [{}, {"questions": CoinFlipEnv.questions[1:]}])
def test_error_is_computed_against_reported_values(make_env, settings):
    assert run_new_agent(make_env(), 9000, **settings).errors[-1] < 0.06
    assert run_new_agent(CoinFlipEnv((0.2, 0.8)), **settings).errors[-1] > 0.5


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (CoinFlipEnv(None), {}),
        (
            wrappers.TransformObservation(CoinFlipEnv(), lambda observation: 1 - observation, None),
            {},
        ),
        (CoinFlipEnv(), {"questions": [Question("heads", Observation(1), 0.5)]}),
    ],
)
def test_reported_values_are_ignored_unless_known_to_apply(env, settings):
    assert run_new_agent(env, 500, **settings).errors is None


@pytest.mark.parametrize(
    ("answers", "message"), [((1,), "one answer for"), ((1, np.nan), "finite")]
)
def test_invalid_reported_values_raise(answers, message):
    with pytest.raises(ValueError, match=message):
        run_new_agent(CoinFlipEnv(answers), 10)


class RewardOracle(gym.Env):
    """Reports ``values`` on every step and not at a reset. Episodes last ``length`` steps."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, values, length):
        self.values = values
        self.length = length
        self.questions = Questions(Question(f"q{i}", Reward()) for i in range(np.size(values)))

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, 0.0, False, self.step_count == self.length, {"gvf_values": self.values}


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
@pytest.mark.parametrize("values", [[3.0, 3.0], (3.0, 3.0), np.full(2, 3.0), [3.0], 3.0])
def test_a_vector_scores_every_form_of_gvf_values(values, mode):
    factories = [partial(RewardOracle, values, length) for length in (3, 4)]
    envs = gym.vector.SyncVectorEnv(factories, autoreset_mode=mode)
    agent = make_agent(envs, seed=0)
    agent.learning = False
    assert run(agent, envs, 40, seed=0).errors == pytest.approx([3], abs=0.3)


def test_gvf_values_from_only_some_sub_environments_raise():
    with pytest.raises(ValueError, match="on every step, or on none"):
        run_new_agent(gym.vector.SyncVectorEnv([CoinFlipEnv, lambda: CoinFlipEnv(None)]), 10)
