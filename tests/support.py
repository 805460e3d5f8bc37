"""Shared test helpers: small environments, transition data and Python subprocesses."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

import ringcompass_envs  # noqa: F401
from psu_agents import Agent, Transitions, make_agent
from psu_agents.config.networks import BUILT_IN_NETWORKS
from psu_agents.predictor import Predictor

ROOT = Path(__file__).parent.parent
DATA_DIRECTORY = ROOT / "tests/data"
R2, R6 = "RingWorld-R2-v0", "RingWorld-R6-v0"
C5, C9, GOAL = "CompassWorld-C5-v0", "CompassWorld-C9-v0", "CompassWorld-Goal-v0"
ENV_IDS = [R2, R6, C5, C9, GOAL, "RingWorld-v0", "CompassWorld-v0", "CycleWorld-v0"]
AGENT_NAMES = list(BUILT_IN_NETWORKS)
IMAGE = gym.spaces.Box(0, 255, (40, 36, 3), np.uint8)
SMALL_MEMORY = {"hidden_size": 4, "memory_size": 8, "readout_size": 8, "lag_count": 16}
RULES = ["thesis", "windowed"]
LEARNERS = [
    (name, rule)
    for name in AGENT_NAMES
    for rule in RULES
    if rule == "windowed" or "memory" not in name
]


class RandomEnv(gym.Env):
    """Random observations, rewards, terminations and truncations, for any spaces."""

    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.04).tolist()
        return self.observation_space.sample(), self.np_random.normal(), terminated, truncated, {}


class MaskedEnv(RandomEnv):
    """The first and the last value of each component of the action are invalid in turn."""

    step_count = 0

    def action_masks(self):
        sizes = np.ravel(getattr(self.action_space, "nvec", gym.spaces.flatdim(self.action_space)))
        return np.concatenate([np.arange(size) != -(self.step_count % 2) % size for size in sizes])

    def step(self, action):
        assert self.action_masks()[gym.spaces.flatten(self.action_space, action) > 0].all()
        self.step_count += 1
        return super().step(action)


class ScriptedEnv(gym.Env):
    """Float observations defined by two functions. The action is ignored.

    ``sample_initial(generator)`` returns an episode's first observation.
    ``transition(generator, total_steps, observation)`` returns ``(next_observation, reward)``
    or ``(next_observation, reward, terminated)``.
    """

    def __init__(
        self,
        transition,
        sample_initial=lambda generator: [0.0],
        max_episode_steps=None,
        observation_space=None,
    ):
        size = len(sample_initial(np.random.default_rng(0)))
        unbounded_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.observation_space = observation_space or unbounded_space
        self.action_space = gym.spaces.Discrete(2)
        self.transition = transition
        self.sample_initial = sample_initial
        self.max_episode_steps = max_episode_steps
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_steps = 0
        self.observation = np.array(self.sample_initial(self.np_random), float)
        return self.observation, {}

    def step(self, action):
        self.episode_steps += 1
        self.total_steps += 1
        observation, reward, *terminated = self.transition(
            self.np_random, self.total_steps, self.observation
        )
        self.observation = np.array(observation, float)
        truncated = self.episode_steps == self.max_episode_steps
        return self.observation, reward, any(terminated), truncated, {}


def collect_transitions(env, count, seed=0):
    """Take ``count`` uniformly random actions, and return a list of tuples.

    Each is ``(observation, action, reward, next_observation, terminated, truncated)``.
    """
    env.action_space.seed(seed)
    observation = env.reset(seed=seed)[0]
    steps = []
    for _ in range(count):
        action = env.action_space.sample()
        next_observation, reward, terminated, truncated, _ = env.step(action)
        steps.append((observation, action, reward, next_observation, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else next_observation
    return steps


def stack_transitions(env, steps):
    """Stack the tuples from ``collect_transitions`` into one ``Transitions`` batch."""

    def stack_values(space, values):
        return concatenate(space, values, create_empty_array(space, len(values)))

    observations, actions, rewards, next_observations, terminated, truncated = zip(
        *steps, strict=True
    )
    return Transitions(
        stack_values(env.observation_space, observations),
        stack_values(env.action_space, actions),
        np.array(rewards),
        stack_values(env.observation_space, next_observations),
        np.array(terminated),
        np.array(truncated),
    )


def make_series_transitions(observations, rewards=0.0):
    """Return ``observations`` as the transitions of one continuing episode, with action 0."""
    zeros = np.zeros(len(observations) - 1, int)
    return Transitions(observations[:-1], zeros, zeros + rewards, observations[1:], zeros, zeros)


def load_recording(name):
    """Return the arrays recorded for the released file ``name``, and its input transitions."""
    recorded = dict(np.load(DATA_DIRECTORY / f"{name}-recorded.npz"))
    return recorded, Transitions(*(recorded.get(field) for field in Transitions._fields))


def step_sequentially(agent, steps, needs_reset=True):
    """Call ``agent.step`` per tuple, resetting between episodes, and return the predictions."""
    predictions = []
    for observation, action, reward, next_observation, terminated, truncated in steps:
        if needs_reset:
            agent.reset(observation)
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        predictions.append(agent.step(action, next_observation, **outcome))
        needs_reset = terminated or truncated
    return np.array(predictions)


def are_states_equal(first, second):
    """Return whether two dicts of arrays have the same keys and exactly equal values."""
    return first.keys() == second.keys() and all(
        np.array_equal(first[key], second[key]) for key in first
    )


def make_agent_with_scales(env, name=None, scales="lasting", **settings):
    """Also with ``scales="recent"``, which otherwise only a file of format 1 can have."""
    if scales == "lasting":
        return make_agent(env, name, **settings)
    spec = make_agent(env, name, head_baseline="constant", **settings).predictor.spec
    return Agent(Predictor(spec._replace(config=spec.config | {"scales": scales})))


def compute_max_backend_error(
    env, steps, batch_size, torch_settings=None, prepare=None, **settings
):
    """Return the maximum of ``|numba - torch| / (1 + |torch|)`` after each batch.

    Compares the predictions and every ``state_dict`` entry. ``torch_settings`` overrides
    ``settings`` for the torch agent only. ``prepare`` is called on each new agent.
    """
    settings |= {"seed": 0, "behaviour": "uniform"}
    numba_agent = make_agent_with_scales(env, **settings)
    torch_agent = make_agent_with_scales(env, backend="torch", **settings | (torch_settings or {}))
    if prepare:
        prepare(numba_agent)
        prepare(torch_agent)
    errors = []
    for start in range(0, len(steps), batch_size):
        batch = stack_transitions(env, steps[start : start + batch_size])
        actual = {"out": numba_agent.learn(batch), **numba_agent.state_dict()}
        expected = {"out": torch_agent.learn(batch), **torch_agent.state_dict()}
        assert actual.keys() - {"stream/products"} == expected.keys()
        errors += [
            (abs(1.0 * actual[key] - value) / (1.0 + abs(value))).max(initial=0)
            for key, value in expected.items()
        ]
    return np.max(errors)


def start_python(code, cwd=None, **environment):
    """Start a Python subprocess that runs ``code`` and can import this module."""
    paths = {"PYTHONPATH": str(ROOT / "tests")}
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env=os.environ | paths | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    """Wait for ``process``, assert that it succeeded, and return its stripped stdout."""
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr
    return stdout.strip()


def run_python(code, cwd=None, **environment):
    """Run ``code`` in a Python subprocess, and return its stripped stdout."""
    return wait_for_output(start_python(code, cwd, **environment))
