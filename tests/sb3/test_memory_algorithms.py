"""``MemoryPPO`` and ``add_memory``: training, prediction, evaluation and saving."""

import base64
import copy
import json
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked_policy
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from support import C9, IMAGE, SMALL_MEMORY, MaskedEnv, RandomEnv, are_states_equal, run_python

from psu_agents import Observation, Question
from psu_agents.policy import endless
from psu_agents.sb3 import MemoryPPO, PSUFeaturesExtractor, PSUScoreCallback, PSUVecEnv, add_memory

pytestmark = pytest.mark.filterwarnings("ignore:.*(Monitor|not of the same type)")

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
REPLAY = {"buffer_size": 400, "learning_starts": 80, "batch_size": 16}
CRITIC = REPLAY | {"policy_kwargs": {"net_arch": [8]}}


def make_model(env=CARTPOLE, policy="MlpPolicy", memory=None, **settings):
    settings = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0} | settings
    return MemoryPPO(policy, env, memory_kwargs=SMALL_MEMORY | (memory or {}), **settings)


def collect_actions(model, env, step_count=30):
    observation, state, is_first, actions = env.reset(seed=0)[0], None, True, []
    for _ in range(step_count):
        action, state = model.predict(observation, state, is_first, deterministic=True)
        observation, _, terminated, truncated, _ = env.step(action)
        if is_first := terminated or truncated:
            observation = env.reset()[0]
        actions.append(action.tolist())
    return actions


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        (PPO, PENDULUM, {"n_steps": 32, "use_sde": True}),
        (A2C, CARTPOLE, {}),
        (TRPO, CARTPOLE, {"n_steps": 32, "batch_size": 32}),
        (DQN, CARTPOLE, REPLAY | {"n_steps": 3}),
        (QRDQN, CARTPOLE, REPLAY),
        (SAC, PENDULUM, CRITIC),
        (TD3, PENDULUM, CRITIC),
        (TQC, PENDULUM, CRITIC),
        (CrossQ, PENDULUM, CRITIC),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_algorithm_trains_under_vec_normalize_and_resumes(algorithm, env_id, settings, tmp_path):
    def make_envs():
        return VecNormalize(make_vec_env(env_id, 2, env_kwargs={"max_episode_steps": 20}))

    settings = copy.deepcopy(settings) | {"memory_kwargs": SMALL_MEMORY, "seed": 0}
    model = add_memory(algorithm)("MlpPolicy", make_envs(), **settings)
    initial = model.policy.parameters_to_vector()
    model.learn(128).save(tmp_path / "policy")
    assert not np.array_equal(model.policy.parameters_to_vector(), initial)
    assert model.get_vec_normalize_env() is model.get_env()
    loaded = add_memory(algorithm).load(tmp_path / "policy", make_envs())
    assert collect_actions(loaded, gym.make(env_id)) == collect_actions(model, gym.make(env_id))
    if "buffer_size" in settings:
        model.save_replay_buffer(tmp_path / "buffer")
        loaded.load_replay_buffer(tmp_path / "buffer")
    loaded.learn(64, reset_num_timesteps=False)
    assert loaded.agent.steps == loaded.num_timesteps > model.agent.steps


@pytest.mark.parametrize(
    "action_space", [spaces.Discrete(4), spaces.MultiDiscrete([2, 3])], ids=str
)
def test_maskable_ppo_takes_valid_actions_and_remembers_in_evaluation(action_space):
    def record_step_feature(extractor, inputs, _):
        state = inputs[0][0, extractor.scaler.slices["state"]]
        summary = state[model.agent.state_slices["value_summary"]]
        step_counts.append(round(float((4 * summary[1]).expm1())))

    step_counts = []
    env = MaskedEnv(spaces.Discrete(3), action_space)  # it raises on a masked action
    model = add_memory(MaskablePPO)("MlpPolicy", env, n_steps=64, memory_kwargs=SMALL_MEMORY)
    model.learn(128).policy.features_extractor.register_forward_hook(record_step_feature)
    lengths = evaluate_masked_policy(model, env, 4, return_episode_rewards=True)[1]
    assert step_counts == [step for length in lengths for step in range(length)]


@pytest.mark.parametrize(
    ("observation_space", "action_space", "memory"),
    [
        (spaces.Box(-2, 2, (2, 2)), spaces.MultiDiscrete([2, 3]), {}),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), spaces.Box(-1, 1, (2,)), {}),
        (spaces.Dict(a=spaces.MultiBinary(3), b=spaces.Discrete(2)), spaces.MultiBinary(2), {}),
        (spaces.Dict(image=IMAGE, speed=spaces.Box(-1, 1, (2,))), spaces.Discrete(3), {}),
        (spaces.Discrete(3), spaces.Discrete(2), {"name": "psu-memory", "cell": torch.nn.GRUCell}),
    ],
    ids=["box", "tuple", "dict", "image", "custom cell"],
)
def test_predict_reproduces_the_features_of_training(observation_space, action_space, memory):
    model = make_model(RandomEnv(observation_space, action_space), memory=memory).learn(160)
    model.agent.learning = False
    envs, seen = model.memory_env, []
    model.policy.features_extractor.register_forward_hook(lambda _, x, __: seen.append(x[0]))
    observation, state, dones = envs.venv.reset(), None, [True]
    features, step = envs.begin_episodes(observation), envs.venv.step_wait
    envs.venv.step_wait = lambda: seen.append(step()) or seen[-1]
    for _ in range(40):
        action, state = model.predict(observation, state, dones)
        expected = model.policy.obs_to_tensor(features)[0]
        if isinstance(expected, dict):
            assert torch.equal(seen[-1]["features"], expected["features"])
        else:
            assert torch.equal(seen[-1], expected)
        features, _, dones, _ = envs.step(action)
        observation = seen[-1][0]


def test_predict_is_pure_and_evaluation_changes_nothing():
    model = make_model(PENDULUM).learn(64)
    before, env = model.agent.state_dict(), gym.make(PENDULUM, max_episode_steps=20)
    first, second = env.reset(seed=0)[0], env.reset(seed=1)[0]
    state = model.predict(first, episode_start=True)[1]
    copied = [array.copy() for array in state]
    expected = model.predict(second, state, deterministic=True)[0]
    evaluate_policy(model, env, 2)
    evaluate_policy(model, model.get_env(), 1)
    assert model.predict(second, state, deterministic=True)[0] == expected
    assert model.predict(second, state, True, deterministic=True)[0] != expected
    assert all(map(np.array_equal, state, copied, strict=True))
    assert are_states_equal(model.agent.state_dict(), before)


def test_seed_makes_the_run_repeatable_with_or_without_evaluation(tmp_path):
    evaluation = EvalCallback(gym.make(CARTPOLE), None, None, 1, 40, None, tmp_path, verbose=0)
    callbacks = [evaluation, CheckpointCallback(50, tmp_path), score := PSUScoreCallback(64)]
    runs = [
        make_model(seed=seed).learn(160, callback)
        for seed, callback in [(1, callbacks), (1, None), (2, None)]
    ]
    fingerprints = [model.agent.fingerprint() for model in runs]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert np.array_equal(*(model.policy.parameters_to_vector() for model in runs[:2]))
    assert MemoryPPO.load(tmp_path / "rl_model_100_steps").agent.steps == 100
    assert score.scores["score"] > 0


def test_file_has_no_bytecode_and_is_enough_in_another_process(tmp_path):
    env = RandomEnv(spaces.Dict(image=IMAGE, cue=spaces.Discrete(2)), spaces.Box(-1, 1, (1,)))
    model = make_model(env).learn(64)
    model.save(tmp_path / "policy.zip")
    entries = json.loads(ZipFile(tmp_path / "policy.zip").read("data")).values()
    pickles = [entry[":serialized:"] for entry in entries if ":serialized:" in str(entry)]
    assert len(pickles) > 5
    assert not any(b"CodeType" in base64.b64decode(pickled) for pickled in pickles)
    code = """
        from psu_agents.sb3 import MemoryPPO
        model = MemoryPPO.load("policy.zip")
        model.observation_space.seed(0)
        state = model.predict(model.observation_space.sample(), None, True, True)[1]
        print(model.predict(model.observation_space.sample(), state, False, True)[0])
    """
    model.observation_space.seed(0)
    state = model.predict(model.observation_space.sample(), None, True, True)[1]
    expected = model.predict(model.observation_space.sample(), state, False, True)[0]
    assert run_python(code, tmp_path) == str(expected)


def test_without_action_values_it_equals_the_hand_built_path():
    memory = {"lag_count": 0, "action_memory_size": 0}
    model = make_model(make_vec_env(CARTPOLE, 2), memory=memory).learn(320)
    envs = PSUVecEnv(make_vec_env(CARTPOLE, 2), **SMALL_MEMORY | memory, seed=0)
    policy_kwargs = {"features_extractor_class": PSUFeaturesExtractor}
    policy_kwargs["features_extractor_kwargs"] = {"parts": ["observation", "predictions", "state"]}
    settings = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0}
    by_hand = PPO("MultiInputPolicy", envs, policy_kwargs=policy_kwargs, **settings).learn(320)
    assert model.agent.fingerprint() == envs.agent.fingerprint()
    expected = by_hand.policy.parameters_to_vector()
    assert model.policy.parameters_to_vector() == pytest.approx(expected, abs=1e-5)


def test_question_with_a_policy_is_learned_with_importance_weights():
    class ActionObservingEnv(RandomEnv):
        def step(self, action):
            return action, 0.0, False, False, {}

    question = Question("next action", Observation(1), policy=[0.1, 0.9], bounds=(0, 1))
    envs = make_vec_env(lambda: ActionObservingEnv(spaces.Discrete(2), spaces.Discrete(2)), 8)
    memory = {"questions": [question], "step_size": 0.03, "head_factor": 1}
    model = make_model(envs, memory=memory, learning_rate=0, batch_size=256)
    with torch.no_grad():
        model.policy.action_net.action_net.bias[0] = 1  # the behaviour prefers the other action
    agent = model.learn(6000).agent.snapshot()
    agent.reset(0)
    assert [agent.step(0, 0) for _ in range(9)][-1][0] == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("policy", ["CnnPolicy", "CnnLstmPolicy"])
def test_image_reaches_the_cnn_unchanged(policy):
    env, seen = RandomEnv(IMAGE, spaces.Discrete(2)), []
    model = make_model(make_vec_env(lambda: env, vec_env_cls=SubprocVecEnv), policy).learn(32)
    cnn = model.policy.features_extractor.observation_extractor
    cnn.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    model.predict(image := IMAGE.sample(), episode_start=True)
    model.get_env().close()
    assert isinstance(cnn, NatureCNN)
    assert np.allclose(seen[0][0].permute(1, 2, 0) * 255, image)
    assert model.agent.observation_space.shape == (32,)


def test_encoder_feeds_the_memory_and_stays_frozen():
    encoder = torch.nn.Linear(5000, 3)
    env = RandomEnv(spaces.Box(-1, 1, (5000,)), spaces.Discrete(2))
    model = make_model(env, encoder=encoder).learn(64)
    assert model.agent.observation_space.shape == (3,)
    assert torch.equal(model.memory.embedding.encoder.weight, encoder.weight)
    assert make_model(env).learn(32).agent.observation_space.shape == (32,)


def test_arguments_of_recurrent_ppo_are_accepted():
    with pytest.warns(UserWarning, match="lstm_hidden_size"):
        model = make_model(CARTPOLE, "MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 64})
    assert model.learn(32).num_timesteps == 32


def test_endless_evaluation_warns(monkeypatch):
    monkeypatch.setattr(endless, "LONG_EPISODE_STEPS", 20)
    with pytest.warns(UserWarning, match="max_episode_steps"):
        collect_actions(make_model(C9), gym.make(C9))


def predict_cartpole(*arguments):
    return make_model().predict(*arguments)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: predict_cartpole(np.zeros(4)), "without its memory"),
        (lambda: predict_cartpole(np.zeros((2, 4)), None, [True, False]), "without its memory"),
        (lambda: predict_cartpole(np.zeros(4), (np.zeros(3),)), "what predict last returned"),
        (lambda: predict_cartpole(np.zeros(5), None, True), r"shape \(5,\)"),
        (lambda: predict_cartpole((np.zeros(4), {}), None, True), "returns a pair"),
        (lambda: make_model(policy="LstmPolicy"), "must be one of"),
        (lambda: make_model(PSUVecEnv(make_vec_env(CARTPOLE))), "already"),
        (lambda: make_model(encoder=lambda x: x.sum()), r"\[batch, features\]"),
        (lambda: make_model(memory={"hiden_size": 3}), "hidden_size"),
        (lambda: make_model().set_parameters(make_model(seed=1).get_parameters()), "whole model"),
        (lambda: add_memory(ARS), "on-policy or off-policy"),
        (lambda: add_memory(RecurrentPPO), "already"),
        (
            lambda: add_memory(SAC)("MlpPolicy", PENDULUM, replay_buffer_class=HerReplayBuffer),
            "HER",
        ),
    ],
)
def test_invalid_use_raises(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call()


def test_loading_another_algorithms_file_raises(tmp_path):
    PPO("MlpPolicy", CARTPOLE).save(tmp_path / "plain")
    with pytest.raises(ValueError, match="without a memory"):
        MemoryPPO.load(tmp_path / "plain")
