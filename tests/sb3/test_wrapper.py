"""``PSUObservation``: features from a frozen predictor."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from support import AGENT_NAMES, C9, GOAL, R6, collect_transitions, run_python

from psu_agents import PSUObservation, make_agent, run


@pytest.mark.parametrize(
    "settings", [{"name": n} for n in AGENT_NAMES] + [{"cell": torch.nn.LSTMCell}], ids=str
)
@pytest.mark.parametrize("env_id", [GOAL, "Blackjack-v1", "Pendulum-v1"])
def test_features_match_sequentially_stepped_frozen_agent(env_id, settings):
    env = gym.make(env_id, max_episode_steps=9)
    agent = make_agent(env, seed=0, **settings)
    run(agent, env, 40, seed=0)
    wrapped = PSUObservation(gym.make(env_id, max_episode_steps=9), agent)
    frozen = agent.snapshot()
    run(agent, env, 40, seed=1)  # later training must not affect the wrapper
    needs_reset = True
    for (observation, action, _, next_observation, *done_flags), (*_, features, _, _) in zip(
        collect_transitions(env, 30), collect_transitions(wrapped, 30), strict=True
    ):
        if needs_reset:
            frozen.reset(observation)
        assert np.array_equal(
            features["predictions"], frozen.step(action, next_observation).astype(np.float32)
        )
        assert np.array_equal(features["state"], frozen.state)
        assert np.array_equal(
            features["observation"], gym.spaces.flatten(env.observation_space, next_observation)
        )
        assert features in wrapped.observation_space
        needs_reset = any(done_flags)
    assert agent.learning


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
def test_wrapper_passes_gymnasium_env_checker():
    env = gym.make(GOAL)
    check_env(PSUObservation(env, make_agent(env)), skip_render_check=True)
    assert PSUObservation(env, make_agent(env)).spec.additional_wrappers[0].name == "PSUObservation"


def test_gymnasium_vector_envs_work_under_spawn_without_sb3_or_torch():
    code = """
        import functools, sys
        sys.modules["stable_baselines3"] = sys.modules["torch"] = None
        import gymnasium as gym, numpy as np
        from psu_agents import PSUObservation, make_agent

        id = "ringcompass_envs:CompassWorld-Goal-v0"
        wrap = functools.partial(PSUObservation, agent=make_agent(gym.make(id)))
        for mode, vector_kwargs in [("sync", {}), ("async", {"context": "spawn"})]:
            envs = gym.make_vec(id, 2, mode, vector_kwargs, [wrap])
            single = gym.wrappers.Autoreset(wrap(gym.make(id)))
            envs.reset(seed=0), single.reset(seed=1)
            pairs = [(envs.step([t % 2, t % 3])[0], single.step(t % 3)[0]) for t in range(70)]
            print(all(np.array_equal(many["state"][1], one["state"]) for many, one in pairs))
            envs.close()
    """
    assert run_python(code).split() == ["True", "True"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (gym.make(GOAL), "was made for"),
        (gym.wrappers.Autoreset(gym.make(R6)), "each reset"),
        (gym.make_vec(R6), "vector"),
    ],
)
def test_unsupported_environments_raise(env, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PSUObservation(env, make_agent(gym.make(R6)))


def test_observation_round_trips_through_torch_save(tmp_path):
    env = PSUObservation(gym.make(GOAL), make_agent(gym.make(GOAL)))
    for features in (env.reset()[0], env.step(0)[0]):
        torch.save({key: torch.tensor(part) for key, part in features.items()}, tmp_path / "seen")
        assert np.array_equal(torch.load(tmp_path / "seen")["predictions"], features["predictions"])


def test_wrappers_share_weights_and_run_in_separate_threads():
    def collect_predictions(env):
        env.reset(seed=0)
        return [env.step(t % 3)[0]["predictions"] for t in range(3000)]

    agent = make_agent(gym.make(C9))
    unwrapped_envs = [gym.make(C9) for _ in range(20)]
    first = PSUObservation(gym.make(C9), agent)
    tracemalloc.start()
    others = [PSUObservation(env, agent) for env in unwrapped_envs]
    bytes_per_wrapper = tracemalloc.get_traced_memory()[0] / len(others)
    tracemalloc.stop()
    assert bytes_per_wrapper < agent.weight_count * 4 / 5
    others[1:3] = copy.deepcopy(first), pickle.loads(pickle.dumps(first))
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(
            list(pool.map(collect_predictions, others[:4])), [collect_predictions(first)] * 4
        )
