"""The torch backend and SB3 policies on a GPU. Skipped if CUDA is unavailable."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from support import (
    C9,
    GOAL,
    IMAGE,
    LEARNERS,
    R6,
    ROOT,
    RandomEnv,
    collect_transitions,
    compute_max_backend_error,
    run_python,
    stack_transitions,
)

from psu_agents import PSUObservation, load_agent, make_agent, run
from psu_agents.sb3 import PSUFeaturesExtractor, PSUScoreCallback, PSUVecEnv, add_memory

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

CARTPOLE = "CartPole-v1"
CUDA = {"device": "cuda"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def make_gpu_model(algorithm, envs, **settings):
    policy_kwargs = {"features_extractor_class": PSUFeaturesExtractor}
    return algorithm(
        "MultiInputPolicy", envs, policy_kwargs=policy_kwargs, seed=0, **CUDA, **settings
    )


@pytest.mark.parametrize(("name", "rule"), LEARNERS)
@pytest.mark.parametrize("env_id", [C9, CARTPOLE])
def test_gpu_backend_matches_numba_backend(env_id, name, rule):
    env = gym.make(env_id)
    steps = collect_transitions(env, 50, seed=1)
    assert (
        compute_max_backend_error(env, steps, 25, CUDA, name=name, rule=rule, hidden_size=35) < 1e-4
    )


@pytest.mark.parametrize(
    "settings", [{}, {"cell": torch.nn.LSTMCell}], ids=["memory", "custom cell"]
)
def test_agent_continues_learning_after_device_change(settings, tmp_path):
    env = gym.make(R6)
    steps = collect_transitions(env, 100)
    path = tmp_path / "agent.npz"
    agent = make_agent(env, seed=0, behaviour="uniform", **CUDA, **settings)
    agent.learn(stack_transitions(env, steps[:40]))
    agent.save(path)
    clones = [load_agent(path, **settings), load_agent(path, **CUDA, **settings)]
    clones.append(copy.deepcopy(agent))
    assert [clone.config["device"] for clone in clones] == ["cpu", "cuda", "cuda"]
    remaining = stack_transitions(env, steps[40:])
    expected = agent.learn(remaining)
    for clone in clones:
        assert np.allclose(clone.learn(remaining), expected, atol=1e-4)


def test_vector_run_on_gpu_matches_numba_backend():
    """Avoids run seed 0, where one gradient is near Adam's epsilon and amplifies rounding."""

    def compute_errors(**settings):
        envs = gym.make_vec(R6, 3)
        return run(make_agent(envs, seed=0, **settings), envs, steps=300, seed=1).errors

    assert np.allclose(compute_errors(**CUDA), compute_errors(), atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        (PPO, CARTPOLE, {"n_steps": 64}),
        (PPO, GOAL, {"n_steps": 64}),
        (A2C, CARTPOLE, {}),
        (DQN, CARTPOLE, {"buffer_size": 500, "target_update_interval": 10}),
        (SAC, "Pendulum-v1", {"buffer_size": 500, "batch_size": 8}),
    ],
)
def test_gpu_policy_resumes_training_on_either_device(algorithm, env_id, settings, tmp_path):
    envs = PSUVecEnv(make_vec_env(env_id, 2), seed=0)
    path = tmp_path / "policy.zip"
    normalized_envs = VecNormalize(envs, norm_obs=False)
    model = make_gpu_model(algorithm, normalized_envs, **settings)
    model.learn(256, PSUScoreCallback(every=64)).save(path)
    features = PSUObservation(gym.make(env_id), envs.agent).reset(seed=0)[0]
    action = model.predict(features, deterministic=True)[0]
    for device in ("cpu", "cuda"):
        resumed = PSUVecEnv.load(path, make_vec_env(env_id, 2))
        loaded = algorithm.load(path, resumed, device=device)
        assert np.allclose(loaded.predict(features, deterministic=True)[0], action, atol=1e-4)
        assert loaded.learn(256).device.type == device
        assert resumed.agent.steps == 2 * model.num_timesteps
    with pytest.raises(ValueError, match="predictor"):
        evaluate_policy(model, PSUVecEnv(make_vec_env(env_id, 1), training=False), 1)


@pytest.mark.parametrize("predictor", [{}, CUDA], ids=["cpu", "cuda"])
@pytest.mark.parametrize("trains_predictor", [True, False], ids=["PSUVecEnv", "PSUObservation"])
def test_gpu_policy_loads_without_cuda(trains_predictor, predictor, tmp_path):
    if trains_predictor:
        envs = PSUVecEnv(make_vec_env(CARTPOLE, 1), seed=0, **predictor)
    else:
        envs = PSUObservation(
            gym.make(CARTPOLE), make_agent(gym.make(CARTPOLE), seed=0, **predictor)
        )
    model = make_gpu_model(PPO, envs, n_steps=64).learn(64)
    model.save(tmp_path / "policy.zip")
    evaluation_code = """
env = PSUObservation(gym.make("CartPole-v1"), model.policy.features_extractor.agent)
value = model.policy.predict_values(model.policy.obs_to_tensor(env.reset(seed=0)[0])[0]).item()
"""
    namespace = {"model": model, "gym": gym, "PSUObservation": PSUObservation}
    exec(evaluation_code, namespace)
    code = "import gymnasium as gym\nfrom psu_agents import *\nfrom stable_baselines3 import PPO\n"
    code += f"model = PPO.load('policy.zip')\n{evaluation_code}print(value)"
    assert float(run_python(code, tmp_path, **NO_GPU)) == pytest.approx(
        namespace["value"], abs=1e-4
    )


@pytest.mark.parametrize(
    ("algorithm", "action_space", "settings"),
    [
        (PPO, gym.spaces.MultiDiscrete([2, 3]), {"n_steps": 64}),
        (SAC, gym.spaces.Box(-1, 1, (2,)), {"buffer_size": 500, "batch_size": 8}),
    ],
)
def test_gpu_policy_with_memory_acts_alike_on_either_device(
    algorithm, action_space, settings, tmp_path
):
    env = RandomEnv(gym.spaces.Dict(image=IMAGE, cue=gym.spaces.Discrete(3)), action_space)
    model = add_memory(algorithm)("MultiInputPolicy", env, seed=0, **CUDA, **settings)
    model.learn(128).save(tmp_path / "policy")
    observation = env.reset(seed=0)[0]
    expected = model.predict(observation, None, True, deterministic=True)[0]
    for device in ("cpu", "cuda"):
        loaded = add_memory(algorithm).load(tmp_path / "policy", env, device=device)
        action = loaded.predict(observation, None, True, deterministic=True)[0]
        assert np.allclose(action, expected, atol=1e-2)
        assert loaded.learn(128).agent.steps == 256


def test_released_policy_loads_on_gpu():
    on_cpu, on_gpu = (PPO.load(ROOT / "tests/data/policy-1.zip", device=d) for d in ("cpu", "cuda"))
    on_cpu.observation_space.seed(0)
    features = on_cpu.observation_space.sample()
    values = [
        m.policy.predict_values(m.policy.obs_to_tensor(features)[0]) for m in (on_cpu, on_gpu)
    ]
    assert values[1].is_cuda
    assert values[1].item() == pytest.approx(values[0].item(), abs=1e-4)
