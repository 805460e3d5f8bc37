"""A user's torch class as the memory module, through every interface."""

import copy
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from support import R6, RandomEnv, collect_transitions, make_series_transitions, step_sequentially

from psu_agents import Sweep, check_memory, load_agent, make_agent, run, run_sweep
from psu_agents.cli import main
from psu_agents.sb3 import PSUFeaturesExtractor, PSUVecEnv


class DelayLine(torch.nn.Module):
    """The last ``memory_size`` inputs. It has no weights."""

    def __init__(self, input_size, memory_size):
        super().__init__()
        self.width = input_size * memory_size

    def forward(self, x, state):
        state = x.new_zeros(1, self.width) if state is None else state
        return torch.cat([x, state], dim=1)[:, : self.width]


class LeakyIntegrator(torch.nn.Module):
    """It has weights, a buffer, and a state that is not its output."""

    def __init__(self, input_size, memory_size):
        super().__init__()
        self.linear = torch.nn.Linear(input_size, memory_size)
        self.register_buffer("decay", torch.rand(memory_size))

    def forward(self, x, state):
        sums = self.linear(x) + (0 if state is None else self.decay * state[1])
        return sums.tanh()[:, :2], sums


@pytest.mark.parametrize(("memory_size", "is_recalled"), [(10, True), (2, False)])
def test_learner_recalls_what_custom_memory_holds(memory_size, is_recalled):
    symbols = np.random.default_rng(0).integers(2, size=1201)
    rewards = 1.0 * np.roll(symbols, 8)[:-1]
    env = RandomEnv(spaces.Discrete(2), spaces.Discrete(1))
    sizes = {"hidden_size": 0, "memory_size": memory_size}
    agent = make_agent(env, memory=DelayLine, step_size=0.03, practice=0, seed=0, **sizes)
    predictions = agent.learn(make_series_transitions(symbols, rewards))
    guesses = predictions[:-1, agent.questions.position("reward@0")] > 0.5
    assert ((guesses == rewards[1:])[-200:].mean() > 0.95) == is_recalled


def test_output_is_named_part_of_state_and_is_cleared_by_reset():
    env = RandomEnv(spaces.Discrete(2), spaces.Discrete(2))
    agent = make_agent(env, memory=DelayLine, memory_size=2)
    assert list(agent.state_slices) == ["cell", "memory", "readout"]
    agent.reset(1)
    agent.step(1, 0)
    assert agent.state[agent.state_slices["memory"]].tolist() == [0, 1, 1, 0, 0, 0, 0, 1]
    agent.reset(0)
    assert agent.state[agent.state_slices["memory"]].tolist() == [0, 0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("cell", [None, torch.nn.LSTMCell])
def test_agent_is_seeded_trains_memory_and_resumes_exactly(cell, tmp_path):
    env, path = gym.make(R6), tmp_path / "agent"
    steps, custom = collect_transitions(env, 50), {"cell": cell, "memory": LeakyIntegrator}
    agent, other = (
        make_agent(env, hidden_size=4, memory_size=3, seed=4, **custom) for _ in range(2)
    )
    initial = agent.export_network().get_weights()["memory.module.linear.weight"]
    step_sequentially(agent, steps[:37])
    assert (agent.export_network().get_weights()["memory.module.linear.weight"] != initial).any()
    agent.save(path)
    expected = step_sequentially(other, steps)[37:]
    for clone in (
        load_agent(path, **custom),
        copy.deepcopy(agent),
        pickle.loads(pickle.dumps(agent)),
    ):
        assert np.array_equal(step_sequentially(clone, steps[37:], False), expected)
    assert agent.snapshot().fingerprint() == agent.fingerprint()
    with pytest.raises(ValueError, match=r"pass it again: load_agent\(path, memory="):
        load_agent(path, cell=cell)
    with pytest.raises(ValueError, match="saved with another"):
        load_agent(path, cell=cell, memory=DelayLine)


def test_config_makes_same_agent_with_custom_memory():
    agent = make_agent(gym.make(R6), memory=LeakyIntegrator)
    assert (agent.config["memory_module"], agent.config["backend"]) == ("custom", "torch")
    clone = make_agent(gym.make(R6), memory=LeakyIntegrator, **agent.config)
    assert clone.fingerprint() == agent.fingerprint()


def test_custom_cell_goes_with_filter_bank(tmp_path):
    agent = make_agent(gym.make(R6), "psu-memory", cell=torch.nn.LSTMCell, hidden_size=4)
    assert np.isfinite(run(agent, gym.make(R6), 40, seed=0).auc)
    agent.save(tmp_path / "agent")
    network = load_agent(tmp_path / "agent", cell=torch.nn.LSTMCell).export_network()
    assert isinstance(network.cells[0], torch.nn.LSTMCell)
    assert "bank.weight" in network.get_weights()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("psu-lstm", {}, "memory= goes with the names memory, psu-memory"),
        (None, {"backend": "numba"}, 'backend="torch"'),
        (None, {"rule": "thesis"}, "windowed rule alone"),
        (None, {"memory_gain": 1}, "no setting 'memory_gain'"),
    ],
)
def test_incompatible_settings_are_rejected(name, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_agent(gym.make(R6), name, memory=DelayLine, **settings)


class GrowingState(DelayLine):
    def forward(self, x, state):
        return x if state is None else torch.cat([x, state], dim=1)


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        (DelayLine(7, 5), "class or function"),
        (torch.nn.Linear, r"help\(check_memory\)"),
        (GrowingState, "changed its widths"),
    ],
)
def test_check_memory_names_violation(memory, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_memory(memory)


def test_sweep_passes_memory_only_to_networks_with_memory():
    settings = {"memory": torch.nn.GRUCell, "hidden_size": 3}
    sweep = Sweep(R6, ["recommended", "psu-action-gru"], settings, steps=40)
    table = run_sweep(sweep, jobs=1, progress=False).table.set_index("agent")
    assert table["status"].tolist() == ["done", "done"]
    assert table.loc["psu-memory", "memory"].endswith("GRUCell")
    assert table["memory"].isna()["psu-action-gru"]


def test_command_saves_and_loads_agent_with_custom_memory_and_cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    command = f"run {R6} --steps 30 --memory torch.nn:GRUCell --cell torch.nn:RNNCell --save a.npz"
    assert main(command.split()) == 0
    assert main([*command.split(), "--load", "a.npz"]) == 0
    assert load_agent("a.npz", memory=torch.nn.GRUCell, cell=torch.nn.RNNCell).steps == 60


def test_policy_trains_saves_and_loads_with_custom_memory(tmp_path):
    envs = PSUVecEnv(make_vec_env("CartPole-v1", 2), memory=torch.nn.GRUCell, memory_size=5)
    policy_kwargs = {"features_extractor_class": PSUFeaturesExtractor}
    model = PPO("MultiInputPolicy", envs, n_steps=16, batch_size=32, policy_kwargs=policy_kwargs)
    model.learn(64).save(tmp_path / "policy")
    agent = PPO.load(tmp_path / "policy").policy.features_extractor.agent
    assert agent.fingerprint() == envs.agent.fingerprint()
    assert len(agent.state[agent.state_slices["memory"]]) == 5
