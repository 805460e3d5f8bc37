"""The torch backend against the thesis's equations and torch's built-in cells."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import C9, R6, collect_transitions, stack_transitions, step_sequentially

from psu_agents import make_agent
from psu_agents.autograd.cells import CELLS


@pytest.mark.parametrize(
    ("kind", "reference"), [("lstm", torch.nn.LSTMCell), ("gru", torch.nn.GRUCell)]
)
def test_cells_match_torch_cells(kind, reference):
    torch.manual_seed(0)
    torch_cell = reference(3, 5)
    cell = CELLS[kind](kind, 3, 5)
    weights = torch_cell.state_dict()
    cell.load_state_dict({n: weights[n.replace("bias", "bias_ih")] for n in cell.state_dict()})
    x = torch.randn(2, 3)
    state = torch_cell(torch.randn(2, 3))
    assert not torch.allclose(cell(x, state)[0], torch_cell(x, state)[0])
    weights["bias_hh"].zero_()
    torch.testing.assert_close(cell(x, state), torch_cell(x, state))


def test_weight_counts_match_thesis_sections_3_6_and_4_4():
    h = 17
    i = 9
    n = 45
    cells = {"srnn": 1, "lstm": 4, "gru": 3}
    expected = {name: gates * h * (i + h + 1) for name, gates in cells.items()}
    expected |= {f"psu-{name}": gates * h * (i + h + 1 + n) for name, gates in cells.items()}
    expected["predictive"] = (n + i + 1) * h
    for name, count in expected.items():
        agent = make_agent(gym.make(C9), name, hidden_size=h)
        exported = sum(weights.numel() for weights in agent.export_network().parameters())
        assert agent.weight_count == exported == count + (h + 1) * n


def test_initial_weights_are_bounded_by_inverse_sqrt_of_hidden_size():
    for weights in (
        make_agent(gym.make(C9), "psu-lstm", hidden_size=100, seed=0).export_network().parameters()
    ):
        assert 0.09 < weights.abs().max() <= 0.1


def run_algorithm_1(weights, steps, step_size, line_4):
    """PSU-SRNN on R6 with analytic gradients. It shares no code with the package."""
    w = np.hstack(
        [weights[f"cells.0.{n}"].reshape(8, -1) for n in ("weight_ih", "weight_hh", "bias")]
    )
    v = np.hstack([weights["heads.weight"], weights["heads.bias"][:, None]])

    def step(x):
        h = 1 / (1 + np.exp(-w @ x))
        return h, 1 / (1 + np.exp(-v @ np.append(h, 1)))

    x = np.concatenate([[0, 0], steps[0][0], np.zeros(6 + 8), [1]])
    predictions = []
    stale = step(x)
    for _, action, _, observation, _, _ in steps:
        h, y = step(x) if line_4 else stale
        x_next = np.concatenate([np.eye(2)[action], observation, y, h, [1]])
        stale = step(x_next)
        targets = np.concatenate([[observation[1]] * 2, stale[1][:4]])
        delta = step_size * (np.arange(6) % 2 == action) * (targets - y) * y * (1 - y)
        w += np.outer(delta @ v[:, :-1] * h * (1 - h), x)
        v += np.outer(delta, np.append(h, 1))
        x = x_next
        predictions.append(stale[1])
    return np.array(predictions)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_thesis_rule_matches_algorithm_1_including_line_4(backend):
    env = gym.make(R6)
    agent = make_agent(env, "psu-srnn", hidden_size=8, step_size=1, seed=0, backend=backend)
    weights = agent.export_network().get_weights()
    steps = collect_transitions(env, 200)
    predictions = step_sequentially(agent, steps)
    assert predictions == pytest.approx(run_algorithm_1(weights, steps, 1, line_4=True), abs=1e-5)
    assert predictions != pytest.approx(run_algorithm_1(weights, steps, 1, line_4=False), abs=1e-3)


def compute_predictions(name, **settings):
    env = gym.make(C9)
    settings = {"hidden_size": 20, "step_size": 0.1} | settings
    agent = make_agent(env, name, seed=0, behaviour="uniform", **settings)
    return agent.learn(stack_transitions(env, collect_transitions(env, 200)))


def test_windowed_rule_with_thesis_settings_matches_thesis_rule():
    thesis_settings = {
        "optimizer": "sgd",
        "loss": "squared",
        "decay_power": 0,
        "head_factor": 1,
        "averaging": 0,
    }
    thesis = compute_predictions("psu-lstm")
    assert compute_predictions(
        "psu-lstm", rule="windowed", window=1, **thesis_settings
    ) == pytest.approx(thesis, abs=1e-5)
    assert compute_predictions(
        "psu-lstm", rule="windowed", window=2, **thesis_settings
    ) != pytest.approx(thesis, abs=1e-3)


def test_cpsr_with_one_empty_component_equals_other_component():
    rnn, predictive = (compute_predictions(name, hidden_size=9) for name in ("srnn", "predictive"))
    assert np.array_equal(compute_predictions("cpsr", hidden_size=9, predictive_size=0), rnn)
    assert np.array_equal(compute_predictions("cpsr", hidden_size=0, predictive_size=9), predictive)
    assert not np.allclose(rnn, predictive)
