"""``PSUFeaturesExtractor`` with a frozen predictor."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from support import GOAL, RandomEnv, run_python

from psu_agents import PSUObservation, Question, make_agent, run
from psu_agents.sb3 import PSUFeaturesExtractor

pytestmark = pytest.mark.filterwarnings("ignore:.*(render_mode|not of the same type)")


def train_agent(env_id=GOAL, steps=300, **settings):
    env = gym.make(env_id)
    agent = make_agent(env, **{"seed": 0, "hidden_size": 16} | settings)
    run(agent, env, steps, seed=0)
    return agent


def make_wrapped_envs(agent, env_id=GOAL, count=2, **kwargs):
    wrapper_arguments = {"wrapper_class": PSUObservation, "wrapper_kwargs": {"agent": agent}}
    return make_vec_env(f"ringcompass_envs:{env_id}", count, seed=0, **wrapper_arguments, **kwargs)


def make_model(envs, agent, algorithm=PPO, extractor=None, **settings):
    features = {"agent": agent} | (extractor or {})
    policy_kwargs = {
        "features_extractor_class": PSUFeaturesExtractor,
        "features_extractor_kwargs": features,
    }
    settings = ({"n_steps": 96, "n_epochs": 2} if algorithm is PPO else {}) | settings
    return algorithm("MultiInputPolicy", envs, policy_kwargs=policy_kwargs, seed=0, **settings)


def test_missing_wrapper_error_includes_example_code():
    with pytest.raises(ValueError, match=r"(?s)wrapper_class=PSUObservation.*MultiInputPolicy"):
        make_model(make_vec_env(GOAL), train_agent())


def test_predictor_mismatch_raises_in_every_entry_point(tmp_path):
    agent = train_agent()
    other = train_agent(steps=400)
    model = make_model(make_wrapped_envs(agent), agent)
    model.save(tmp_path / "policy")
    mismatched_env = PSUObservation(gym.make(GOAL), other)
    for invalid_call in (
        lambda: make_model(make_wrapped_envs(other), agent),
        lambda: model.set_env(make_wrapped_envs(other)),
        lambda: PPO.load(tmp_path / "policy", make_wrapped_envs(other)),
        lambda: model.predict(mismatched_env.reset()[0]),
        lambda: evaluate_policy(model, make_wrapped_envs(other), 1),
        lambda: evaluate_policy(
            model, VecNormalize(make_wrapped_envs(other, vec_env_cls=SubprocVecEnv, count=1)), 1
        ),
    ):
        with pytest.raises(ValueError, match="predictor"):
            invalid_call()
    model.set_env(make_wrapped_envs(agent))


def test_rollout_buffer_matches_sequentially_stepped_agent_per_sub_environment():
    agent = train_agent()
    model = make_model(make_wrapped_envs(agent), agent, n_epochs=0, n_steps=160)
    _, callback = model._setup_learn(320)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 160)
    buffer = model.rollout_buffer
    frozen = agent.snapshot()
    assert buffer.episode_starts.sum() == 6
    for env_index in range(2):
        stored = {key: values[:, env_index] for key, values in buffer.observations.items()}
        for t, observation in enumerate(stored["observation"]):
            is_episode_start = buffer.episode_starts[t, env_index]
            action = buffer.actions[t - 1, env_index, 0]
            predictions = (
                frozen.reset(observation) if is_episode_start else frozen.step(action, observation)
            )
            assert np.array_equal(stored["predictions"][t], predictions.astype(np.float32))
            assert np.array_equal(stored["state"][t], frozen.state)


def test_terminal_observation_has_final_state_of_episode():
    envs = make_wrapped_envs(train_agent(), count=1)
    single = PSUObservation(gym.make(GOAL), train_agent())
    envs.reset()
    single.reset(seed=0)
    for t in range(64):
        (features, _, _, (info,)) = envs.step([t % 3])
        expected = single.step(t % 3)[0]
    assert np.array_equal(info["terminal_observation"]["state"], expected["state"])
    assert np.array_equal(features["state"][0], single.reset()[0]["state"])


@pytest.mark.parametrize(("learning_rate", "is_unchanged"), [(0, True), (0.01, False)])
def test_probability_ratios_are_1_without_learning(learning_rate, is_unchanged):
    agent = train_agent()
    model = make_model(make_wrapped_envs(agent), agent, learning_rate=learning_rate).learn(192)
    batch = next(model.rollout_buffer.get(64))
    log_probability = model.policy.evaluate_actions(batch.observations, batch.actions.flatten())[1]
    assert torch.allclose(log_probability, batch.old_log_prob, atol=1e-6) == is_unchanged


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        (PPO, GOAL, {}),
        (A2C, "CartPole-v1", {}),
        (DQN, GOAL, {"buffer_size": 500, "target_update_interval": 10, "tau": 0.5}),
        (SAC, "Pendulum-v1", {"buffer_size": 500, "batch_size": 8}),
    ],
)
def test_training_updates_policy_and_not_predictor(algorithm, env_id, settings):
    agent = train_agent(env_id)
    before = agent.fingerprint()
    envs = make_wrapped_envs(agent, env_id)
    model = make_model(envs, agent, algorithm, **settings)
    initial = model.policy.parameters_to_vector()
    assert not np.array_equal(model.learn(150).policy.parameters_to_vector(), initial)
    extractors = [m for m in model.policy.modules() if isinstance(m, PSUFeaturesExtractor)]
    predictors = [agent, *envs.get_attr("agent"), *(extractor.agent for extractor in extractors)]
    assert {predictor.fingerprint() for predictor in predictors} == {before}
    for extractor in extractors:
        factor = extractor.scaler.factor[extractor.scaler.slices["predictions"]]
        assert factor.tolist() == pytest.approx(1 / agent.prediction_scale()[1])


def test_subprocesses_normalization_and_evaluation_support_custom_cell_and_question():
    agent = train_agent(
        cell=torch.nn.GRUCell,
        questions=[Question("q", lambda t: t.next_observation[:, 1])],
        steps=30,
    )
    envs = VecNormalize(make_wrapped_envs(agent, vec_env_cls=SubprocVecEnv))
    evaluation = EvalCallback(
        VecNormalize(make_wrapped_envs(agent, count=1)), eval_freq=90, n_eval_episodes=1, verbose=0
    )
    model = make_model(envs, agent).learn(192, evaluation)
    assert np.isfinite(evaluation.last_mean_reward)
    assert evaluate_policy(model, envs, 2, return_episode_rewards=True)[1] == [64, 64]
    envs.close()


def test_saved_policy_gives_same_actions_in_new_process(tmp_path):
    agent = train_agent()
    model = make_model(make_wrapped_envs(agent), agent, learning_rate=0.01).learn(192)
    rollout_script = """
env = PSUObservation(gym.make("CompassWorld-Goal-v0"), model.policy.features_extractor.agent)
actions = []
for seed in range(8):
    features = env.reset(seed=seed)[0]
    for _ in range(10):
        actions.append(int(model.predict(features, deterministic=True)[0]))
        features = env.step(actions[-1] if seed % 2 else len(actions) % 3)[0]
"""
    namespace = {"model": model, "gym": gym, "PSUObservation": PSUObservation}
    exec(rollout_script, namespace)
    run(agent, gym.make(GOAL), 500)  # train the agent further before saving the policy
    model.save(tmp_path / "policy.zip")
    imports = (
        "import gymnasium as gym\nfrom psu_agents import *\nfrom stable_baselines3 import PPO\n"
    )
    output = run_python(
        f"{imports}model = PPO.load('policy.zip')\n{rollout_script}print(actions)", tmp_path
    )
    assert output == str(namespace["actions"])
    assert len(set(namespace["actions"])) > 1


def test_large_readout_activations_are_bounded():
    agent = train_agent()
    extractor = make_model(
        make_wrapped_envs(agent), agent, extractor={"parts": "state"}
    ).policy.features_extractor
    features = extractor({"state": torch.full((1, 80), 30.0), "predictions": torch.zeros(1, 45)})
    assert features[0].tolist() == pytest.approx([30] * 16 + [1] * 64, abs=0.01)


def test_extractor_selects_parts_and_standardises_predictions():
    agent = train_agent("CartPole-v1", steps=20_000)
    envs = make_wrapped_envs(agent, "CartPole-v1")
    model = make_model(
        envs, agent, extractor={"parts": ["predictions"]}, n_steps=512, learning_rate=0
    ).learn(1)
    features = model.policy.extract_features(next(model.rollout_buffer.get()).observations)
    assert features.shape == (1024, 20)
    assert features[:, :4].std(dim=0).tolist() == pytest.approx([1] * 4, abs=0.35)
    assert make_model(envs, agent).policy.features_dim == 4 + (16 + 64) + 20
    with pytest.raises(ValueError, match="parts must be"):
        make_model(envs, agent, extractor={"parts": ["hidden"]})
    with pytest.raises(ValueError, match="outermost"):
        make_model(VecFrameStack(make_wrapped_envs(agent, "CartPole-v1"), 2), agent)


@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, SubprocVecEnv])
def test_sub_environments_with_different_predictors_raise(vec_env_class):
    agents = [train_agent(), train_agent(steps=400)]
    envs = vec_env_class(
        [lambda a=a: PSUObservation(gym.make(f"ringcompass_envs:{GOAL}"), a) for a in agents]
    )
    with pytest.raises(ValueError, match="predictor mismatch"):
        make_model(VecNormalize(envs), agents[0]).learn(192)
    envs.close()


def test_set_parameters_requires_matching_predictor():
    agent = train_agent()
    model, matching_model = (make_model(make_wrapped_envs(agent), agent) for _ in range(2))
    model.set_parameters(matching_model.get_parameters())
    run(agent, gym.make(GOAL), 100)
    with pytest.raises(ValueError, match="same agent at another stage"):
        model.set_parameters(make_model(make_wrapped_envs(agent), agent).get_parameters())


def test_hindsight_replay_raises_and_standard_replay_trains():
    goal = gym.spaces.Box(-1, 1, (1,))
    space = gym.spaces.Dict(observation=goal, achieved_goal=goal, desired_goal=goal)
    env = PSUObservation(RandomEnv(space, goal), agent := make_agent(RandomEnv(space, goal)))
    buffer_settings = {"buffer_size": 500, "batch_size": 8, "learning_starts": 90}
    assert make_model(env, agent, SAC, **buffer_settings).learn(100).num_timesteps == 100
    with pytest.raises(ValueError, match="HER"):
        make_model(env, agent, SAC, replay_buffer_class=HerReplayBuffer, **buffer_settings).learn(
            100
        )
