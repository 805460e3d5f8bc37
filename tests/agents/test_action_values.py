"""The action-value network remembers what each of its memories is for, in any encoding."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from support import RandomEnv, are_states_equal, collect_transitions, stack_transitions

from psu_agents import load_agent, make_agent

SETTINGS = {"preset": "policy", "hidden_size": 2, "memory_size": 4, "readout_size": 4, "seed": 0}
SETTINGS |= {"lag_count": 32}


class TaskEnv(gym.Env):
    """Random symbols for 24 steps. ``find_answer(symbols, actions)`` gives the rewarded actions."""

    def __init__(self, find_answer, action_space):
        self.observation_space, self.action_space = spaces.Discrete(3), action_space
        self.find_answer = find_answer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols, self.actions = [self.np_random.integers(3)], []
        return self.symbols[-1], {}

    def step(self, action):
        reward = float(action in self.find_answer(self.symbols, self.actions))
        self.actions.append(action)
        self.symbols.append(self.np_random.integers(3))
        return self.symbols[-1], reward, len(self.actions) == 24, False, {}


def find_mirrored_symbol(symbols, _):
    return {symbols[min(len(symbols) - 1, 24 - len(symbols))]}


def find_count(symbols, _):
    return {symbols.count(symbols[-1]) % 4}


def find_actions_after_zero(symbols, actions):
    """Those whose latest outcome was 0, or else any that was not taken."""
    outcomes = dict(zip(actions, symbols[1:], strict=True))
    return {action for action in range(12) if outcomes.get(action, 0) == 0}


def measure_accuracy(env, step_count=30_000, **settings):
    """Train on random actions, and return the mean reward of the best predicted action."""
    agent = make_agent(env, **SETTINGS | settings)
    agent.learn(stack_transitions(env, collect_transitions(env, step_count)))
    agent.learning, rewards, task = False, [], env.unwrapped
    for observation in (env.reset(seed=seed)[0] for seed in range(1, 21)):
        agent.reset(observation)
        for _ in range(24):
            best = agent.state[agent.state_slices["action_values"]][::3].argmax()
            rewards.append(best in task.find_answer(task.symbols, task.actions))
            action = env.action_space.sample()
            agent.step(action, env.step(action)[0])
    return np.mean(rewards)


@pytest.mark.parametrize(
    ("find_answer", "action_count", "reduced"),
    [
        (find_mirrored_symbol, 3, {"lag_count": 0}),
        (find_count, 4, {"count_bins": 2}),
        (find_actions_after_zero, 12, {"action_memory_size": 0}),
    ],
)
def test_task_is_learned_only_with_its_memory(find_answer, action_count, reduced):
    env = TaskEnv(find_answer, spaces.Discrete(action_count))
    assert measure_accuracy(env) > 0.95
    assert measure_accuracy(env, **reduced) < 0.85


def encode_one_hot(space, low, high):
    def encode_symbol(symbol):
        return np.where(np.arange(3) == symbol, high, low).astype(space.dtype)

    return space, encode_symbol


def add_sensor():
    generator = np.random.default_rng(0)
    space = spaces.Dict(task=spaces.Discrete(3), sensor=spaces.Box(-1, 1, (1,), float))
    return space, lambda symbol: {"task": symbol, "sensor": generator.uniform(-1, 1, 1)}


@pytest.mark.parametrize("find_answer", [find_mirrored_symbol, find_count])
@pytest.mark.parametrize(
    ("space", "encode"),
    [
        encode_one_hot(spaces.Box(-np.inf, np.inf, (3,)), 0, 1),
        encode_one_hot(spaces.Box(0, 255, (3,), np.uint8), 0, 255),
        encode_one_hot(spaces.Box(-np.inf, np.inf, (3,)), -1e-6, 3e-6),
        add_sensor(),
    ],
    ids=["unbounded", "uint8", "units", "sensor"],
)
def test_encoding_does_not_matter(find_answer, space, encode):
    env = TransformObservation(TaskEnv(find_answer, spaces.Discrete(4)), encode, space)
    assert measure_accuracy(env, 40_000) > 0.95


def test_saved_agent_continues_exactly_and_frozen_copies_agree(tmp_path):
    env = RandomEnv(spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 3]))
    steps = collect_transitions(env, 500)
    first, second = stack_transitions(env, steps[:301]), stack_transitions(env, steps[301:])
    agent = make_agent(env, **SETTINGS)
    agent.learn(first)
    agent.save(tmp_path / "agent")
    loaded = make_agent(env, **SETTINGS | {"seed": 1})
    loaded.load_weights(agent.export_network().state_dict())
    assert loaded.fingerprint() == agent.snapshot().fingerprint() == agent.fingerprint()
    agents = [load_agent(tmp_path / "agent"), copy.deepcopy(agent), agent]
    for each in agents:
        each.learn(second)
    assert all(are_states_equal(each.state_dict(), agent.state_dict()) for each in agents)
    assert loaded.fingerprint() != agent.fingerprint()


def test_weights_and_state_grow_linearly_with_actions_and_entries():
    def measure_size(entry_count, action_count):
        env = RandomEnv(spaces.MultiBinary(entry_count), spaces.Discrete(action_count))
        return sum(array.size for array in make_agent(env, **SETTINGS).state_dict().values())

    assert measure_size(3001, 7) < 10 * measure_size(301, 7)
    assert measure_size(7, 3000) < 10 * measure_size(7, 300)
