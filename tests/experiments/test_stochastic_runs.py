"""``run`` on a stochastic world scores against the answers given the history."""

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from support import R6, are_states_equal

from psu_agents import Observation, Question, Sweep, draw_episode, make_agent, run, run_sweep

TIGER = "Tiger-v0"
LISTEN_GROUPS = {"heard": ["next left", "next right"]}


class OracleAgent:
    """Predicts from the environment's belief state, or from its true state if ``knows_state``."""

    def __init__(self, env, knows_state=False):
        self.base_env = env.unwrapped
        self.questions = env.unwrapped.questions
        self.knows_state = knows_state

    def reset(self, observation):
        base_env = self.base_env
        if base_env.world.outcomes.terminal[base_env.state]:
            return np.full(len(self.questions), 99)
        answers = (
            base_env.answers
            if base_env.answers.ndim == 2
            else base_env.answers[observation.argmax()]
        )
        return answers[base_env.state] if self.knows_state else base_env.belief @ answers

    def step(self, action, observation, **outcome):
        return self.reset(observation)


PREVIOUS_OBSERVATION_QUESTIONS = [
    Question("same", lambda t: (t.observation * t.next_observation).sum(axis=1), 0.5)
]


@pytest.mark.parametrize("settings", [{}, {"questions": PREVIOUS_OBSERVATION_QUESTIONS}])
def test_belief_oracle_has_zero_error_and_state_oracle_does_not(settings):
    env = gym.make(TIGER, **settings)
    assert run(OracleAgent(env), env, 500, seed=0).auc < 1e-12
    assert run(OracleAgent(env, knows_state=True), env, 500, seed=0).auc > 0.01


def test_predictions_after_termination_are_not_scored():
    env = gym.make("TMaze-v0", size=1)
    assert run(OracleAgent(env), env, 500, seed=0).auc < 1e-12


@pytest.mark.parametrize("env_id", [TIGER, R6])
def test_tabular_simulation_matches_env_step(env_id):
    outcomes = []
    for wrap in (lambda env: env, gym.Wrapper):
        env = wrap(gym.make(env_id, **{"slip": 0.2} if env_id == R6 else {}))
        agent = make_agent(env, seed=0)
        errors = run(agent, env, 3210, seed=1).errors
        outcomes.append(
            {"errors": errors, "next_belief": env.step(0)[4]["belief"], **agent.state_dict()}
        )
    assert are_states_equal(*outcomes)


@pytest.mark.parametrize("make_env", [lambda: gym.make(TIGER), lambda: gym.make_vec(TIGER, 4)])
def test_default_learner_approaches_exact_bayes_filter(make_env):
    env = make_env()
    result = run(make_agent(env, seed=0), env, 100_000, seed=0, groups=LISTEN_GROUPS)
    assert result.group_errors["heard"][-10:].mean() < 0.02


def test_oracle_supports_custom_questions_and_behaviours():
    env = gym.make(TIGER)
    agent = make_agent(env, questions=[Question("left", Observation(0))], seed=0)
    assert run(agent, env, 100_000, seed=0, policy=[0.9, 0.05, 0.05]).accuracy < 0.03


def test_stochastic_worlds_support_sweeps_and_render_belief(tmp_path):
    sweep = Sweep([TIGER, "TMaze-v0", "CycleWorld-v0"], steps=300)
    assert run_sweep(sweep, jobs=1, progress=False).table["oracle"].all()
    env = gym.make(TIGER, render_mode="rgb_array")
    draw_episode(make_agent(env), env, tmp_path / "tiger.gif", 4, policy=[1, 0, 0])
    assert Image.open(tmp_path / "tiger.gif").n_frames == 5
    assert not np.array_equal(env.render(), env.unwrapped.render_state(env.unwrapped.state))
