"""``convert_policy``. The fixture was saved by 0.1.0 on Python 3.11, with 3 bytecode objects."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from support import ROOT, are_states_equal

from psu_agents import PSUObservation, Question, run
from psu_agents.sb3 import PSUFeaturesExtractor, PSUVecEnv, convert_policy

OLD_POLICY_PATH = ROOT / "tests/data/policy-1-bytecode.zip"
CARTPOLE = "CartPole-v1"


class Cell(torch.nn.RNNCell):
    def forward(self, x, state):
        return super().forward(x, state) / 2


CODE_ARGUMENTS = {
    "cell": Cell,
    "questions": [Question("angle", lambda t: 2 * t.next_observation[:, 2], 0.8)],
    "learning_rate": lambda progress_remaining: 3e-3 * progress_remaining,
}


def test_converted_policy_acts_as_recorded_and_resumes_training_with_predictor(tmp_path):
    new_path = tmp_path / "new.zip"
    convert_policy(OLD_POLICY_PATH, new_path, **CODE_ARGUMENTS)
    model = PPO.load(new_path, device="cpu")
    env = PSUObservation(gym.make(CARTPOLE), agent := model.policy.features_extractor.agent)
    features = env.reset(seed=0)[0]
    for recorded in np.load(OLD_POLICY_PATH.with_name("policy-1-bytecode-recorded.npz"))["values"]:
        features = env.step(int(model.predict(features, deterministic=True)[0]))[0]
        value = model.policy.predict_values(model.policy.obs_to_tensor(features)[0])
        assert value.item() == pytest.approx(recorded, abs=1e-4)
    assert model.lr_schedule(0.5) == 1.5e-3
    assert model.policy.optimizer.state
    assert PPO.load(new_path, env).learn(64, reset_num_timesteps=False).num_timesteps == 192
    before = agent.fingerprint()
    agent.learning = True
    run(agent, gym.make(CARTPOLE), 300, seed=0)
    assert agent.fingerprint() != before


@pytest.mark.parametrize("name", CODE_ARGUMENTS)
def test_missing_code_argument_is_reported_and_no_file_is_written(name, tmp_path):
    arguments = {key: code for key, code in CODE_ARGUMENTS.items() if key != name}
    with pytest.raises(ValueError, match=f"new_path, {name}=…"):
        convert_policy(OLD_POLICY_PATH, tmp_path / "new.zip", **arguments)
    assert not list(tmp_path.iterdir())


def test_jointly_trained_policy_is_converted_in_place(tmp_path):
    class LocalCell(Cell):
        def forward(self, x, state):
            return super().forward(x, state)

    arguments = {"cell": LocalCell, "questions": CODE_ARGUMENTS["questions"]}
    envs = PSUVecEnv(make_vec_env(CARTPOLE, 1), hidden_size=4, **arguments)
    path = tmp_path / "policy.zip"
    policy_kwargs = {"features_extractor_class": PSUFeaturesExtractor}
    DQN("MultiInputPolicy", envs, buffer_size=200, policy_kwargs=policy_kwargs).learn(120).save(
        path
    )
    convert_policy(path, path, **arguments)
    resumed = PSUVecEnv.load(path, make_vec_env(CARTPOLE, 1))
    assert are_states_equal(resumed.agent.state_dict(), envs.agent.state_dict())
    assert DQN.load(path, resumed).learn(20, reset_num_timesteps=False).num_timesteps == 140


def test_invalid_file_or_setting_raises(tmp_path):
    with pytest.raises(TypeError, match="no setting 'learnig_rate'"):
        convert_policy(OLD_POLICY_PATH, tmp_path / "new.zip", learnig_rate=1, **CODE_ARGUMENTS)
    (tmp_path / "text").write_text("policy")
    for path in (tmp_path / "text", OLD_POLICY_PATH.with_name("agent-1.npz")):
        with pytest.raises(ValueError, match=r"not a file that model\.save wrote"):
            convert_policy(path, tmp_path / "new.zip")
