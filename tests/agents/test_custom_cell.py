"""Agents with a custom cell, and ``check_cell``."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import R6, collect_transitions, step_sequentially

from psu_agents import check_cell, load_agent, make_agent, run


def test_custom_cell_receives_prediction_feedback_and_learns():
    env = gym.make(R6)
    agent = make_agent(env, cell=torch.nn.GRUCell, hidden_size=24, window=6, seed=0)
    assert run(agent, env, 6000, seed=0).errors[-1] < 0.1
    assert agent.export_network().cells[0].input_size == 2 + 2 + 6
    assert make_agent(env, "cell", cell=torch.nn.GRUCell).export_network().cells[0].input_size == 4


@pytest.mark.parametrize("rule", ["thesis", "windowed"])
def test_custom_cell_is_seeded_and_must_be_passed_to_load_agent(rule, tmp_path):
    env = gym.make(R6)
    path = tmp_path / "agent"
    steps = collect_transitions(env, 50)
    agent, clone = (make_agent(env, cell=torch.nn.LSTMCell, rule=rule, seed=4) for _ in range(2))
    step_sequentially(agent, steps[:29])
    agent.save(path)
    resumed = step_sequentially(load_agent(path, cell=torch.nn.LSTMCell), steps[29:], False)
    assert np.array_equal(resumed, step_sequentially(clone, steps)[29:])
    with pytest.raises(ValueError, match="pass it again"):
        load_agent(path)
    with pytest.raises(ValueError, match="another cell"):
        load_agent(path, cell=torch.nn.GRUCell)


def make_faulty_cell(transform):
    class Cell(torch.nn.GRUCell):
        def forward(self, x, state):
            return transform(super().forward(x, state), state)

    return Cell


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (torch.nn.GRUCell(7, 5), "class or function"),
        (lambda inputs, units: 3, "must be a torch.nn.Module"),
        (torch.nn.Linear, r"module\(x, None\) failed"),
        (make_faulty_cell(lambda new, old: new[0]), "shapes"),
        (make_faulty_cell(lambda new, old: new.double()), "float32"),
        (make_faulty_cell(lambda new, old: new + torch.rand(1)), "two results"),
        (make_faulty_cell(lambda new, old: new + (old is None)), "as zeros"),
        (make_faulty_cell(lambda new, old: new.detach()), "no gradient"),
    ],
)
def test_check_cell_reports_each_contract_violation(cell, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_cell(cell)
