"""Files saved by 0.2.0 reproduce their recorded outputs, and can resume training."""

import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from support import DATA_DIRECTORY, R6, RandomEnv, load_recording

from psu_agents import PSUObservation, Transitions, load_agent, load_results
from psu_agents.sb3 import PSUVecEnv

AGENTS = ["ring", "cartpole", "table", "wide", "thesis"]
POLICIES = ["categorical", "board", "continuous"]


class ReplayEnv(gym.Env):
    """Replays recorded transitions, whatever the action."""

    def __init__(self, agent, transitions):
        self.observation_space = agent.observation_space
        self.action_space = agent.action_space
        self.transitions = transitions
        self.index = 0

    def reset(self, *, seed=None, options=None):
        observations = self.transitions.observation
        return observations[min(self.index, len(observations) - 1)], {}

    def step(self, action):
        step = Transitions(*(field[self.index] for field in self.transitions))
        self.index += 1
        return step.next_observation, step.reward, step.terminated, step.truncated, {}


def make_random_env(agent):
    return RandomEnv(agent.observation_space, agent.action_space)


def assert_policy_matches(model, envs, recorded):
    observations = envs.reset()
    for t, action in enumerate(recorded["action"]):
        tensors = model.policy.obs_to_tensor(observations)[0]
        actual = {
            "predictions": observations["predictions"][0],
            "features": model.policy.extract_features(tensors)[0].detach().numpy(),
            "values": model.policy.predict_values(tensors).item(),
            "actions": model.predict(observations, deterministic=True)[0][0],
        }
        for name, values in actual.items():
            assert values == pytest.approx(recorded[name][t], abs=1e-3), (name, t)
        observations = envs.step(action[None])[0]


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", AGENTS)
def test_agent_continues_learning_as_recorded(name, backend, tmp_path):
    recorded, transitions = load_recording(f"agent-2-{name}")
    load_agent(DATA_DIRECTORY / f"agent-2-{name}.npz").save(tmp_path / "saved-again")
    for path in (DATA_DIRECTORY / f"agent-2-{name}.npz", tmp_path / "saved-again"):
        agent = load_agent(path, backend=backend)
        assert agent.learn(transitions) == pytest.approx(recorded["predictions"], abs=1e-3)
        assert agent.state == pytest.approx(recorded["state"], abs=1e-3)


@pytest.mark.parametrize("name", AGENTS)
def test_frozen_agent_predicts_as_recorded(name):
    recorded, transitions = load_recording(f"agent-2-{name}")
    agent = load_agent(DATA_DIRECTORY / f"agent-2-{name}.npz")
    assert agent.fingerprint().startswith(str(recorded["fingerprint"]))
    assert np.array(agent.prediction_scale()) == pytest.approx(recorded["scale"])
    assert agent.snapshot().learn(transitions) == pytest.approx(recorded["frozen"], abs=1e-4)
    assert recorded["frozen"] != pytest.approx(recorded["predictions"], abs=1e-3)


def test_agent_with_custom_cell_continues_learning_as_recorded():
    recorded, transitions = load_recording("agent-2-cell")
    agent = load_agent(DATA_DIRECTORY / "agent-2-cell.npz", cell=torch.nn.GRUCell)
    assert agent.learn(transitions) == pytest.approx(recorded["predictions"], abs=1e-3)


def test_pickled_agent_with_function_question_continues_learning_as_recorded():
    recorded, transitions = load_recording("agent-2-pickled")
    agent = pickle.loads((DATA_DIRECTORY / "agent-2-pickled.pkl").read_bytes())
    assert agent.learn(transitions) == pytest.approx(recorded["predictions"], abs=1e-3)


def test_stored_runs_have_recorded_outcomes_and_curves(tmp_path):
    shutil.copytree(DATA_DIRECTORY / "runs-2", tmp_path, dirs_exist_ok=True)
    results = load_results(tmp_path)
    assert results.table["auc"].tolist() == [0.3821797505881574, 0.5489062377483159]
    ring = results.select(env=R6)
    cartpole = results.select(env="CartPole-v1")
    assert ring.curves()[0] == pytest.approx([0.4009527221, 0.3723865698, 0.3731999599])
    assert ring.curves("first")[0] == pytest.approx([0.3339471121, 0.3320711194, 0.3078259822])
    assert cartpole.curves()[0, -1] == pytest.approx(0.5326844303)


@pytest.mark.parametrize("name", POLICIES)
def test_policy_acts_as_recorded(name):
    recorded, transitions = load_recording(f"policy-2-{name}")
    path = DATA_DIRECTORY / f"policy-2-{name}.zip"
    model = PPO.load(path, device="cpu")
    agent = model.policy.features_extractor.agent
    replay = make_vec_env(lambda: ReplayEnv(agent, transitions))
    assert_policy_matches(model, PSUVecEnv.load(path, replay, training=False), recorded)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_counting_predictor_keeps_its_frozen_units_on_both_backends(backend, tmp_path):
    recorded, transitions = load_recording("policy-2-categorical")
    model = PPO.load(DATA_DIRECTORY / "policy-2-categorical.zip")
    model.policy.features_extractor.agent.save(tmp_path / "agent")
    agent = load_agent(tmp_path / "agent", backend=backend)
    before = agent.state_dict()["weights/bank.weight"]
    assert agent.learn(transitions)[:3] == pytest.approx(recorded["learned"][:3], abs=1e-3)
    is_unchanged = (agent.state_dict()["weights/bank.weight"] == before).all(0)
    assert (
        is_unchanged.sum() == agent.state_slices["integrators"].start - agent.config["hidden_size"]
    )


@pytest.mark.parametrize("name", POLICIES)
def test_policy_and_its_predictor_resume_training(name, tmp_path):
    recorded, transitions = load_recording(f"policy-2-{name}")
    path = DATA_DIRECTORY / f"policy-2-{name}.zip"
    agent = PPO.load(path).policy.features_extractor.agent
    envs = PSUVecEnv.load(path, make_vec_env(lambda: ReplayEnv(agent, transitions)))
    envs.reset()
    learned = [envs.step(action[None])[0]["predictions"][0] for action in transitions.action]
    assert np.array(learned) == pytest.approx(recorded["learned"], abs=1e-3)

    envs = PSUVecEnv.load(path, make_vec_env(lambda: make_random_env(agent), 2))
    PPO.load(path, envs, device="cpu").learn(128, reset_num_timesteps=False).save(tmp_path / "new")
    resumed = PPO.load(tmp_path / "new", device="cpu")
    assert resumed.num_timesteps == resumed.policy.features_extractor.agent.steps == 768


def test_policy_on_frozen_predictor_acts_as_recorded_and_resumes_training():
    recorded, transitions = load_recording("policy-2-frozen")
    model = PPO.load(DATA_DIRECTORY / "policy-2-frozen.zip", device="cpu")
    agent = model.policy.features_extractor.agent
    replay = make_vec_env(lambda: PSUObservation(ReplayEnv(agent, transitions), agent))
    assert_policy_matches(model, replay, recorded)
    model.set_env(make_vec_env(lambda: PSUObservation(make_random_env(agent), agent), 2))
    assert model.learn(128).num_timesteps == 128
