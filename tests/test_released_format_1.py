"""Files in format 1 load, and reproduce the outputs that were recorded when they were saved."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from support import DATA_DIRECTORY, R6, load_recording

from psu_agents import (
    PSUObservation,
    Sweep,
    load_agent,
    load_results,
    make_agent,
    run_sweep,
)
from psu_agents.sb3 import PSUFeaturesExtractor


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", ["agent-1", "agent-1-linear", "agent-1-thesis"])
def test_agent_continues_learning_as_recorded(name, backend, tmp_path):
    recorded, transitions = load_recording(name)
    load_agent(DATA_DIRECTORY / f"{name}.npz").save(tmp_path / "again")
    for path in (DATA_DIRECTORY / f"{name}.npz", tmp_path / "again"):
        predictions = load_agent(path, backend=backend).learn(transitions)
        assert predictions == pytest.approx(recorded["predictions"], abs=1e-4)


@pytest.mark.parametrize("name", ["agent-1-linear", "agent-1-thesis"])
def test_frozen_agent_predicts_as_recorded(name):
    (recorded, transitions) = load_recording(name)
    agent = load_agent(DATA_DIRECTORY / f"{name}.npz")
    assert agent.fingerprint() == recorded["fingerprint"]
    assert np.array(agent.prediction_scale()) == pytest.approx(recorded["scale"])
    assert agent.snapshot().learn(transitions) == pytest.approx(recorded["frozen"], abs=1e-4)
    assert recorded["frozen"] != pytest.approx(recorded["predictions"], abs=1e-2)


def test_policy_acts_as_recorded_and_resumes_training():
    model = PPO.load(DATA_DIRECTORY / "policy-1.zip", device="cpu")
    recorded = load_recording("policy-1")[0]
    agent = model.policy.features_extractor.agent
    env = PSUObservation(gym.make("CartPole-v1"), agent)
    features = env.reset(seed=0)[0]
    for t, action in enumerate(recorded["actions"]):
        value = model.policy.predict_values(model.policy.obs_to_tensor(features)[0]).item()
        assert features["predictions"] == pytest.approx(recorded["predictions"][t], abs=1e-4)
        assert value == pytest.approx(recorded["values"][t], abs=1e-3)
        assert model.predict(features, deterministic=True)[0] == action
        features = env.step(t % 2)[0]
    wrapper_arguments = {"wrapper_class": PSUObservation, "wrapper_kwargs": {"agent": agent}}
    model.set_env(make_vec_env("CartPole-v1", 2, **wrapper_arguments))
    assert model.learn(128).num_timesteps == 128


def test_missing_settings_take_format_1_values():
    config = load_agent(DATA_DIRECTORY / "agent-1.npz").config
    assert (config["scales"], config["adaptation"], config["step_limit"]) == ("recent", 0, 0)


def test_set_parameters_requires_matching_predictor():
    def make_model(agent):
        policy_kwargs = {"net_arch": [8], "features_extractor_class": PSUFeaturesExtractor}
        env = PSUObservation(gym.make("CartPole-v1"), agent)
        return PPO("MultiInputPolicy", env, policy_kwargs=policy_kwargs, device="cpu")

    old = PPO.load(DATA_DIRECTORY / "policy-1.zip", device="cpu")
    model = make_model(old.policy.features_extractor.agent)
    model.set_parameters(DATA_DIRECTORY / "policy-1.zip")
    assert np.array_equal(model.policy.parameters_to_vector(), old.policy.parameters_to_vector())
    with pytest.raises(ValueError, match="predictor mismatch"):
        make_model(
            make_agent(gym.make("CartPole-v1"), "psu-action-gru", hidden_size=4)
        ).set_parameters(DATA_DIRECTORY / "policy-1.zip")


def test_stored_run_loads_and_is_kept_separate_from_new_runs(tmp_path):
    shutil.copytree(DATA_DIRECTORY / "runs-1", tmp_path, dirs_exist_ok=True)
    old = load_results(tmp_path)
    assert old.curves().mean(axis=1) == pytest.approx([0.3905787074083017])
    assert old.table[["agent", "scales"]].to_numpy().tolist() == [["srnn", "recent"]]
    settings = {"hidden_size": 48, "step_size": 0.83}
    run_sweep(Sweep(R6, "srnn", settings, steps=5000), tmp_path, jobs=1, progress=False)
    combined = load_results(tmp_path)
    assert combined.ranking()["runs"].tolist() == [1, 1]
    assert f"{R6}, code=0.1.0" in combined.tasks()
