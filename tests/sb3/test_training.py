"""Joint training of a predictor and a policy: evaluation, checkpoints and resumption."""

import io
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize
from support import C9, RandomEnv, ScriptedEnv, are_states_equal, run_python

from psu_agents import DivergenceError, PSUObservation, Question
from psu_agents.policy import endless
from psu_agents.sb3 import PSUFeaturesExtractor, PSUScoreCallback, PSUVecEnv

CARTPOLE = "CartPole-v1"
SMALL_SETTINGS = {"seed": 0, "hidden_size": 4, "memory_size": 8, "readout_size": 8}


def make_cartpole_envs(num_envs=2, **kwargs):
    return make_vec_env(CARTPOLE, num_envs, seed=0, **kwargs)


def make_model(envs, algorithm=PPO, **settings):
    settings = ({"n_steps": 64, "n_epochs": 2} if algorithm is PPO else {}) | settings
    policy_kwargs = {"features_extractor_class": PSUFeaturesExtractor}
    return algorithm("MultiInputPolicy", envs, policy_kwargs=policy_kwargs, seed=0, **settings)


def load_predictor(path):
    return PPO.load(path).policy.features_extractor.agent


ROLLOUT_SCRIPT = """
env = PSUObservation(gym.make("CartPole-v1"), model.policy.features_extractor.agent)
features, values = env.reset(seed=0)[0], []
for _ in range(6):
    features = env.step(int(model.predict(features, deterministic=True)[0]))[0]
    values.append(model.policy.predict_values(model.policy.obs_to_tensor(features)[0]).item())
"""


def compute_rollout_values(model):
    namespace = {"model": model, "gym": gym, "PSUObservation": PSUObservation}
    exec(ROLLOUT_SCRIPT, namespace)
    return namespace["values"]


def test_saved_policy_gives_same_values_in_new_process(tmp_path):
    model = make_model(PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)).learn(384)
    model.save(tmp_path / "policy.zip")
    code = "import gymnasium as gym\nfrom psu_agents import *\nfrom stable_baselines3 import PPO\n"
    code += f"model = PPO.load('policy.zip')\n{ROLLOUT_SCRIPT}print(values)"
    assert run_python(code, tmp_path) == str(compute_rollout_values(model))


@pytest.mark.parametrize(("learning_rate", "is_unchanged"), [(0, True), (0.01, False)])
def test_probability_ratios_start_at_1_while_predictor_and_normalization_update(
    learning_rate, is_unchanged
):
    envs = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)
    model = make_model(envs, learning_rate=learning_rate)
    before = envs.agent.fingerprint()
    initial_factor = model.policy.features_extractor.scaler.factor
    batch = next(model.learn(384).rollout_buffer.get(64))
    log_probability = model.policy.evaluate_actions(batch.observations, batch.actions.flatten())[1]
    assert torch.allclose(log_probability, batch.old_log_prob, atol=1e-6) == is_unchanged
    assert envs.agent.fingerprint() != before
    assert not torch.allclose(model.policy.features_extractor.scaler.factor, initial_factor)


def test_checkpoints_store_predictor_of_last_update_and_evaluation_does_not_train_it(tmp_path):
    class FingerprintRecorder(BaseCallback):
        def _on_step(self):
            fingerprints[self.num_timesteps] = envs.agent.fingerprint()
            return True

    envs = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)
    fingerprints = {}
    evaluation_envs = PSUVecEnv(make_cartpole_envs(1), agent=envs.agent, training=False)
    evaluation = EvalCallback(evaluation_envs, None, None, 1, 100, None, str(tmp_path), verbose=0)
    make_model(envs).learn(
        256, [FingerprintRecorder(), CheckpointCallback(50, tmp_path), evaluation]
    )
    for name, steps in [("rl_model_100_steps", 100), ("best_model", 128)]:
        assert load_predictor(tmp_path / name).fingerprint() == fingerprints[steps]
    assert fingerprints[100] != fingerprints[128] != envs.agent.fingerprint()
    unevaluated_envs = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)
    make_model(unevaluated_envs).learn(256)
    assert unevaluated_envs.agent.steps == envs.agent.steps


@pytest.mark.parametrize("resume_method", ["load", "set_env", "normalised", "reset first"])
def test_resumed_training_saves_updated_predictor(resume_method, tmp_path):
    path = tmp_path / "policy.zip"
    inner = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)
    envs = inner
    if resume_method == "normalised":
        envs = VecNormalize(inner)
    make_model(envs).learn(128).save(path)
    resumed = outer_envs = PSUVecEnv.load(path, make_cartpole_envs())
    assert are_states_equal(resumed.agent.state_dict(), inner.agent.state_dict())
    if resume_method == "normalised":
        envs.save(tmp_path / "moments")
        outer_envs = VecNormalize.load(tmp_path / "moments", resumed)
    if resume_method == "reset first":
        outer_envs.reset()
    model = PPO.load(path, None if resume_method == "set_env" else outer_envs)
    model.set_env(outer_envs)
    model.learn(128, reset_num_timesteps=False).save(path)
    assert load_predictor(path).steps == 256
    assert load_predictor(path).fingerprint() == resumed.agent.fingerprint()


def test_different_or_stale_predictor_raises_in_every_entry_point(tmp_path):
    envs = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)
    path = tmp_path / "early.zip"
    model = make_model(envs)
    model.learn(128).save(path)
    stale = PSUObservation(gym.make(CARTPOLE), envs.agent)
    model.predict(stale.reset()[0])
    following = PSUVecEnv(make_cartpole_envs(), envs.agent, training=False)
    resumed = PSUVecEnv.load(path, make_cartpole_envs())
    PPO.load(path, resumed).learn(128)
    model.learn(128)
    for invalid_call in (
        lambda: model.set_env(PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)),
        lambda: model.predict(stale.reset()[0]),
        lambda: model.set_parameters(path),
        lambda: evaluate_policy(
            model, PSUVecEnv(make_cartpole_envs(), training=False, **SMALL_SETTINGS), 1
        ),
        lambda: evaluate_policy(
            model, PSUVecEnv.load(path, make_cartpole_envs(), training=False), 1
        ),
        lambda: PPO.load(path, envs),
        lambda: evaluate_policy(PPO.load(path), following, 1),
        lambda: evaluate_policy(PPO.load(path), resumed, 1),
    ):
        with pytest.raises(ValueError, match="predictor"):
            invalid_call()
    assert model.policy.features_extractor.agent.fingerprint() == envs.agent.fingerprint()


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        (A2C, CARTPOLE, {}),
        (DQN, CARTPOLE, {"buffer_size": 500, "target_update_interval": 10}),
        (SAC, "Pendulum-v1", {"buffer_size": 500, "batch_size": 8}),
    ],
)
def test_other_algorithms_train_save_and_resume(algorithm, env_id, settings, tmp_path):
    model = make_model(PSUVecEnv(make_vec_env(env_id, 2), **SMALL_SETTINGS), algorithm, **settings)
    initial = model.policy.parameters_to_vector()
    model.learn(160).save(tmp_path / "policy")
    assert not np.array_equal(model.policy.parameters_to_vector(), initial)
    envs = PSUVecEnv.load(tmp_path / "policy", make_vec_env(env_id, 2))
    loaded = algorithm.load(tmp_path / "policy", envs)
    if algorithm is not A2C:
        model.save_replay_buffer(tmp_path / "buffer")
        loaded.load_replay_buffer(tmp_path / "buffer")
    extractors = [m for m in loaded.learn(160).policy.modules() if hasattr(m, "scaler")]
    assert {extractor.agent.fingerprint() for extractor in extractors} == {envs.agent.fingerprint()}
    assert envs.agent.steps == 320


def test_score_is_logged_with_subprocesses_monitor_and_function_question(tmp_path):
    questions = [Question("angle", lambda t: t.next_observation[:, 2])]
    inner = PSUVecEnv(
        make_cartpole_envs(vec_env_cls=SubprocVecEnv), questions=questions, **SMALL_SETTINGS
    )
    with pytest.warns(UserWarning, match="Monitor"):
        model = make_model(VecNormalize(VecMonitor(inner)), n_epochs=1, n_steps=512)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(3000, PSUScoreCallback(every=512)).save(tmp_path / "policy")
    inner.close()
    scores = pd.read_csv(tmp_path / "progress.csv")["predictor/score"]
    assert 0 < scores.iloc[-1] < 0.7 * scores.iloc[0] < 1
    assert load_predictor(tmp_path / "policy").questions.names == ("angle",)


def test_divergence_stops_training_and_leaves_valid_checkpoints(tmp_path):
    envs = PSUVecEnv(make_cartpole_envs(), optimizer="sgd", step_size=3, **SMALL_SETTINGS)
    with pytest.raises(DivergenceError, match="step_size below"):
        make_model(envs).learn(5000, CheckpointCallback(7, tmp_path))
    assert np.isfinite(
        compute_rollout_values(PPO.load(max(tmp_path.iterdir(), key=lambda p: p.stat().st_mtime)))
    ).all()


def test_hindsight_replay_raises():
    goal = gym.spaces.Box(-1, 1, (1,))
    space = gym.spaces.Dict(observation=goal, achieved_goal=goal, desired_goal=goal)
    envs = PSUVecEnv(DummyVecEnv([lambda: RandomEnv(space, goal)]), **SMALL_SETTINGS)
    buffer_settings = {"buffer_size": 500, "batch_size": 8, "learning_starts": 90}
    with pytest.raises(ValueError, match="HER"):
        make_model(envs, SAC, replay_buffer_class=HerReplayBuffer, **buffer_settings).learn(100)


def test_loading_policy_without_predictor_raises(tmp_path):
    PPO("MlpPolicy", CARTPOLE).save(tmp_path / "plain")
    with pytest.raises(ValueError, match="no policy that was trained with a predictor"):
        PSUVecEnv.load(tmp_path / "plain.zip", make_cartpole_envs())


def test_state_normalization_updates_in_training_only():
    envs = PSUVecEnv(make_vec_env("TMaze-v0", 2, seed=0, env_kwargs={"size": 5}), **SMALL_SETTINGS)
    model = make_model(envs, learning_rate=0).learn(1280)
    observations = next(model.rollout_buffer.get()).observations
    model.policy.set_training_mode(False)
    features = model.policy.extract_features(observations)
    state = features[:, 5:][:, : observations["state"].shape[1]]
    assert state.mean(0).norm() < 0.5 * observations["state"].mean(0).norm()
    evaluation_envs = make_vec_env("TMaze-v0", 1, env_kwargs={"size": 30})
    evaluate_policy(model, PSUVecEnv(evaluation_envs, agent=envs.agent, training=False), 2)
    assert torch.equal(model.policy.extract_features(observations), features)


@pytest.mark.parametrize(
    ("settings", "is_retained"), [({}, True), ({"lag_count": 0, "action_memory_size": 0}, False)]
)
def test_untrained_predictor_retains_cue_through_long_maze(settings, is_retained):
    envs = PSUVecEnv(make_vec_env("TMaze-v0", 8, 0, env_kwargs={"size": 200}), seed=0, **settings)
    north = envs.reset()["observation"][:, 0] == 1
    for _ in range(200):
        state = envs.step(np.zeros(8, int))[0]["state"]
    assert (np.linalg.norm(state[north][0] - state[~north][0]) > 0.3) == is_retained


def train_on_random_walk(unit):
    random_walk = ScriptedEnv(
        lambda generator, _, last: (last + unit * generator.normal(size=1), 0.0),
        max_episode_steps=20,
    )
    envs = DummyVecEnv([lambda: random_walk])
    model = make_model(PSUVecEnv(envs, **SMALL_SETTINGS), learning_rate=0).learn(640)
    model.policy.set_training_mode(False)
    return model.policy.features_extractor, next(model.rollout_buffer.get()).observations


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_observation_delta_features_are_invariant_to_units(unit):
    extractor, observations = train_on_random_walk(unit)
    assert observations["state"][:, 0].std() == pytest.approx(unit, rel=0.3)
    assert extractor(observations)[:, 1].std() == pytest.approx(0.5, rel=0.3)


def test_outlier_features_are_clipped():
    extractor, observations = train_on_random_walk(1)
    outlier_features = extractor({part: 1e4 * values for part, values in observations.items()})
    assert outlier_features[:, 1:].abs().max() == 3
    assert outlier_features[:, 0].abs().max() == 10
    assert outlier_features[:, -observations["predictions"].shape[1] :].abs().max() < 1.3


def test_vec_normalize_resumes_twice_with_evaluation(tmp_path):
    envs = VecNormalize(PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS), norm_obs=False)
    model = make_model(envs).learn(128)
    for _ in range(2):
        model.save(file := io.BytesIO())
        envs.save(tmp_path / "moments")
        inner = PSUVecEnv.load(file, make_cartpole_envs(), custom_objects={"learning_rate": 1e-3})
        model = PPO.load(file, envs := VecNormalize.load(tmp_path / "moments", inner))
        agent = model.policy.features_extractor.agent
        evaluation_envs = PSUVecEnv(make_cartpole_envs(1), agent, training=False)
        evaluation = EvalCallback(VecNormalize(evaluation_envs, norm_obs=False), eval_freq=50)
        model.learn(128, evaluation, reset_num_timesteps=False)
    assert agent.steps == model.num_timesteps == 384


def test_off_policy_algorithm_trains_around_inner_vec_normalize(tmp_path):
    inner = VecNormalize(make_cartpole_envs())
    model = make_model(PSUVecEnv(inner, **SMALL_SETTINGS), DQN, buffer_size=500).learn(200)
    assert model.replay_buffer.rewards[: model.replay_buffer.pos].min() == 1
    model.get_vec_normalize_env().save(tmp_path / "moments")
    loaded = VecNormalize.load(tmp_path / "moments", make_cartpole_envs())
    assert np.array_equal(loaded.obs_rms.mean, inner.obs_rms.mean)


def test_neither_evaluation_nor_second_model_changes_the_saved_predictor(tmp_path):
    envs, path = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS), tmp_path / "policy.zip"
    model, second_model = make_model(envs), make_model(envs)
    model.learn(128).save(path)
    expected = envs.agent.fingerprint()
    evaluate_policy(model, envs, 3)
    evaluate_policy(model, PSUVecEnv.load(path, make_cartpole_envs()), 3)
    with pytest.raises(ValueError, match="new PSUVecEnv for each model"):
        second_model.learn(128)
    model.save(path)
    evaluate_policy(loaded := PPO.load(path), PSUVecEnv.load(path, make_cartpole_envs()), 3)
    loaded.save(path)
    assert load_predictor(path).fingerprint() == expected != envs.agent.fingerprint()


def test_default_extractor_rejects_another_predictor_and_saves_its_own(tmp_path):
    envs = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS)
    PPO("MultiInputPolicy", envs, n_steps=32, n_epochs=1).learn(64).save(tmp_path / "policy")
    resumed = PSUVecEnv.load(tmp_path / "policy", make_cartpole_envs())
    model = PPO.load(tmp_path / "policy", resumed).learn(64)
    model.save(tmp_path / "policy")
    assert PSUVecEnv.load(tmp_path / "policy", make_cartpole_envs()).agent.steps == 128
    model.predict(pickle.loads(pickle.dumps(resumed.reset())))
    other = PSUVecEnv(make_cartpole_envs(), **SMALL_SETTINGS | {"seed": 1})
    for observations in (other.reset(), pickle.loads(pickle.dumps(other.reset()))):
        with pytest.raises(ValueError, match="predictor mismatch"):
            model.predict(observations)


@pytest.mark.parametrize("wrapper", ["PSUVecEnv", "PSUObservation"])
def test_endless_evaluation_warns(wrapper, monkeypatch):
    monkeypatch.setattr(endless, "LONG_EPISODE_STEPS", 20)
    envs = PSUVecEnv(make_vec_env(C9), **SMALL_SETTINGS)
    model = make_model(envs)
    if wrapper == "PSUObservation":
        envs = PSUObservation(gym.make(C9), envs.agent)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "no episode has ended")
        with pytest.raises(UserWarning, match="max_episode_steps"):
            evaluate_policy(model, envs, warn=False)


def test_features_of_a_one_hot_do_not_depend_on_its_units():
    def compute_features(low, high):
        def sample_observation(generator, *_):
            return np.where(np.arange(3) == generator.integers(3), high, low)

        env = ScriptedEnv(lambda *state: (sample_observation(*state), 0.0), sample_observation, 9)
        envs = PSUVecEnv(DummyVecEnv([lambda: env]), **SMALL_SETTINGS)
        model = make_model(envs, learning_rate=0).learn(640)
        model.policy.set_training_mode(False)
        return model.policy.extract_features(next(model.rollout_buffer.get()).observations)

    assert torch.allclose(compute_features(0, 1), compute_features(-40, 215), atol=0.1)
