"""``export_onnx`` and ``torch.export``."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support import IMAGE, SMALL_MEMORY, MaskedEnv, RandomEnv

from psu_agents import make_agent, run
from psu_agents.sb3 import MemoryPPO, add_memory, export_onnx

BOX, CUE = spaces.Box(-3, 3, (2,), np.float64), spaces.Discrete(3)
ROLLOUTS, REPLAY = {"n_steps": 32, "n_epochs": 1}, {"buffer_size": 400, "batch_size": 8}


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space", "settings"),
    [
        (PPO, spaces.Dict(image=IMAGE, sensor=BOX), spaces.MultiDiscrete([2, 3]), ROLLOUTS),
        (MaskablePPO, CUE, spaces.Discrete(3), ROLLOUTS),
        (SAC, BOX, spaces.Box(-2, 5, (2,)), REPLAY),
        (DQN, spaces.Tuple([CUE, CUE]), spaces.Discrete(5), REPLAY),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_onnx_episodes_have_the_actions_of_predict(
    algorithm, observation_space, action_space, settings, tmp_path
):
    onnxruntime = pytest.importorskip("onnxruntime")
    env_type = MaskedEnv if algorithm is MaskablePPO else RandomEnv
    envs = make_vec_env(lambda: env_type(observation_space, action_space), 4, seed=0)
    if algorithm is SAC:
        envs = VecNormalize(envs)
    memory = SMALL_MEMORY | ({"head_baseline": "autoregressive"} if algorithm is SAC else {})
    model = add_memory(algorithm)("MlpPolicy", envs, memory_kwargs=memory, seed=0, **settings)
    export_onnx(model.learn(256), tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    graph_state = np.zeros((4, {i.name: i.shape for i in session.get_inputs()}["state"][1]), "f")
    envs.training = False
    observations, state, starts, actions = envs.reset(), None, np.ones(4, bool), set()
    for _ in range(60):
        masks = {}
        if algorithm is MaskablePPO:
            masks["action_masks"] = np.array(envs.env_method("action_masks"))
        expected, state = model.predict(observations, state, starts, deterministic=True, **masks)
        inputs = {"observation": envs.get_original_obs() if algorithm is SAC else observations}
        if isinstance(observations, dict | tuple):
            parts = (
                observations if isinstance(observations, dict) else dict(enumerate(observations))
            )
            inputs = {f"observation.{key}": part for key, part in parts.items()}
        inputs |= masks | {"state": graph_state, "episode_start": starts}
        action, graph_state = session.run(["action", "next_state"], inputs)
        assert action == pytest.approx(expected, abs=1e-3)
        observations, _, starts, _ = envs.step(expected)
        actions.add(str(expected[0]))
    assert len(actions) > 1


def test_export_without_normalization_statistics_raises(tmp_path):
    envs = VecNormalize(make_vec_env("CartPole-v1", 2))
    MemoryPPO("MlpPolicy", envs, **ROLLOUTS).learn(64).save(tmp_path / "policy")
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        export_onnx(MemoryPPO.load(tmp_path / "policy"), tmp_path / "policy.onnx")


def test_exported_network_with_predictions_passes_torch_export():
    class Step(torch.nn.Module):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def forward(self, state, x, action_index):
            state, _ = self.network(state, x, action_index)
            return state, self.network.predictions(state)

    agent = make_agent(env := gym.make("CartPole-v1"), seed=0, hidden_size=4, memory_size=8)
    run(agent, env, 500, seed=0)
    network = agent.export_network()
    state, x = network.initial_state(3), torch.rand(3, agent.input_size)
    program = torch.export.export(Step(network), (state, x, torch.tensor([0, 0, 0]))).module()
    predictions = program(state, x, torch.tensor([2, 0, 1]))[1]
    for row, action_index in enumerate([2, 0, 1]):
        expected = Step(network)(state, x, action_index)[1]
        assert torch.allclose(predictions[row], expected[row], atol=1e-5)
