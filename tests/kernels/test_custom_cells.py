"""Custom cells on the kernels, against autograd."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import C9, R6, collect_transitions, compute_max_backend_error, step_sequentially
from torch import nn
from torch.nn import functional

from psu_agents import check_cell, load_agent, make_agent, run

UNARY = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh gelu": partial(functional.gelu, approximate="tanh"),
    "selu": functional.selu,
    "softplus": functional.softplus,
    "leaky": functional.leaky_relu,
    "logsigmoid": functional.logsigmoid,
    "hardsigmoid": functional.hardsigmoid,
    "hardtanh": functional.hardtanh,
    "softsign": functional.softsign,
    "sine": torch.sin,
    "gaussian": lambda a: (-a.square()).exp(),
    "rsqrt": lambda a: (1 + a**2).rsqrt(),
    "log": lambda a: (1 + a.abs()).log(),
    "positive": lambda a: torch.where(a >= 0, a + 0.5, a.sigmoid()),
    "detach": lambda a: a.sigmoid() + a.detach(),
}
BINARY = {
    "add": torch.add,
    "subtract": partial(torch.sub, alpha=0.5),
    "multiply": torch.mul,
    "divide": lambda a, b: a / (1 + b * b),
    "maximum": torch.maximum,
    "power": lambda a, b: (1 + a.sigmoid()) ** b.tanh(),
}


class RandomCell(nn.Module):
    """Each kind of affine map, and then ``operations`` on the values so far."""

    def __init__(self, operations, state_count, input_size, hidden_size):
        super().__init__()
        self.operations, self.state_count, self.hidden_size = operations, state_count, hidden_size
        self.joint = nn.Linear(hidden_size + input_size, 2 * hidden_size, bias=state_count == 1)
        self.from_input = nn.Parameter(torch.randn(input_size, hidden_size) / 5)
        self.from_state = nn.Linear(hidden_size, hidden_size)
        self.diagonal = nn.Parameter(torch.rand(hidden_size))

    def forward(self, x, state):
        if state is None:
            state = [x.new_zeros(1, self.hidden_size)] * self.state_count
        old = [state] if torch.is_tensor(state) else list(state)
        joint = self.joint(torch.cat([old[0], x], dim=1))
        gate, values = joint[:, : self.hidden_size].sigmoid(), [joint[:, self.hidden_size :]]
        values += [x @ self.from_input + self.from_state(old[0]), self.diagonal * old[-1]]
        for unary, binary, left, right in self.operations:
            pair = values[left % len(values)], values[right % len(values)]
            values.append(UNARY[unary](BINARY[binary](*pair)))
        new = [torch.lerp(old[-1], (sum(values) / len(values)).tanh(), gate)]
        return (gate * new[0], new[0]) if self.state_count == 2 else new[0]


class SurrogateStep(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(context, gradient):
        return gradient / (1 + context.saved_tensors[0].abs()) ** 2


class MinimalLSTM(nn.Module):
    """Feng et al. (2024), with a spiking gate."""

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.linear = nn.Linear(input_size, 4 * hidden_size)

    def forward(self, x, state):
        f, i, candidate, spike = self.linear(x).chunk(4, dim=1)
        state = torch.zeros_like(f) if state is None else state
        f, i = f.sigmoid(), i.sigmoid()
        return (f * state + i * candidate * SurrogateStep.apply(spike)) / (f + i)


def measure_backend_error(cell, env_id=C9, step_count=40, is_compiled=True, **agent_settings):
    env = gym.make(env_id)
    steps = collect_transitions(env, step_count, seed=1)
    assert check_cell(cell).is_compiled == is_compiled
    return compute_max_backend_error(env, steps, 20, cell=cell, **agent_settings)


@pytest.mark.parametrize(
    ("cell", "agent_settings"),
    [
        (nn.RNNCell, {"rule": "thesis"}),
        (nn.GRUCell, {"rule": "thesis", "name": "psu-action-cell"}),
        (nn.LSTMCell, {"rule": "thesis", "name": "cell"}),
        (MinimalLSTM, {"rule": "thesis"}),
        (nn.LSTMCell, {"name": "psu-action-cell"}),
        (nn.LSTMCell, {"name": "psu-memory", "env_id": "CartPole-v1"}),
    ],
)
def test_kernel_of_cell_matches_autograd(cell, agent_settings):
    assert measure_backend_error(cell, hidden_size=35, **agent_settings) < 2e-4


indices = st.integers(0, 20)
operations = st.tuples(st.sampled_from([*UNARY]), st.sampled_from([*BINARY]), indices, indices)
cells = st.builds(partial, st.just(RandomCell), st.lists(operations, max_size=6), st.integers(1, 2))


@given(cells, st.integers(1, 40))
def test_program_of_random_cell_matches_autograd(cell, hidden_size):
    """``check_cell`` reports a compiled cell only if all results and gradients are equal."""
    assert check_cell(cell, 3, hidden_size).is_compiled


@settings(max_examples=3)  # each compiles a kernel
@given(cells, st.integers(1, 40))
def test_kernel_of_random_cell_matches_autograd(cell, hidden_size):
    assert measure_backend_error(cell, rule="thesis", hidden_size=hidden_size) < 2e-4


def test_kernel_of_every_operation_matches_autograd():
    binary_names = [*BINARY] * len(UNARY)
    every_operation = [(name, binary_names[i], i, i + 1) for i, name in enumerate(UNARY)]
    cell = partial(RandomCell, every_operation, 2)
    assert measure_backend_error(cell, rule="thesis", hidden_size=20, step_size=0.5) < 2e-4


def modify_gru(forward=lambda step, x, h: step(x, h), prepare=None):
    class Cell(nn.GRUCell):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.scale = 1.0
            if prepare:
                prepare(self)

        def forward(self, x, state):
            state = x.new_zeros(1, self.hidden_size) if state is None else state
            return self.scale * forward(super().forward, x, state)

    return Cell


def test_edited_cell_gets_another_kernel():
    """Both have one name, and the second would match the first one's kernel to 1e-2."""
    for scale in (1.0, 0.99):
        cell = modify_gru(prepare=lambda module, scale=scale: setattr(module, "scale", scale))
        assert measure_backend_error(cell, rule="thesis", hidden_size=8) < 1e-4


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        (modify_gru(lambda step, x, h: step(x, h).softmax(1)), "operator '_softmax'"),
        (modify_gru(lambda step, x, h: step(x, step(x, h))), "applies weights to something other"),
        (modify_gru(lambda step, x, h: step(x.tanh(), h)), "to the input itself"),
        (modify_gru(lambda step, x, h: step(x, h if h.sum() > 0 else 0 * h)), "cannot be traced"),
        (modify_gru(lambda step, x, h: step(x.detach(), h)), "changes the gradient"),
        (modify_gru(lambda step, x, h: step(x, torch.cat([h[:, 1:], h[:, :1]], 1))), "mixes units"),
        (modify_gru(lambda step, x, h: step(x, h) * torch.tensor([1.0, 2, 3, 4, 5])), "fixed"),
        (modify_gru(prepare=lambda cell: cell.bias_ih.register_hook(torch.sign)), "the gradient"),
        (modify_gru(prepare=lambda cell: cell.bias_ih.requires_grad_(False)), "'bias_ih' is a"),
        (modify_gru(prepare=lambda cell: cell.add_module("extra", nn.Linear(2, 2))), "exactly"),
        (modify_gru(prepare=lambda cell: setattr(cell, "scale", torch.rand(1).item())), "instance"),
    ],
)
def test_other_cell_is_not_compiled_and_is_told_why(cell, reason):
    report = check_cell(cell)
    assert (report.is_compiled, reason in report.reason) == (False, True), report


class IrregularCell(nn.Module):
    """Layer normalization, a buffer, a shared layer, a scalar, and a state of three widths."""

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.sizes = hidden_size, hidden_size + 3, 1
        self.linear = self.alias = nn.Linear(input_size + sum(self.sizes), 2 * hidden_size + 3)
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("order", torch.randperm(hidden_size))

    def forward(self, x, state):
        state = state or [x.new_zeros(1, size) for size in self.sizes]
        mixed = functional.layer_norm(self.linear(torch.cat([x, *state], 1)), [sum(self.sizes[:2])])
        output, other = mixed.tanh().split(self.sizes[:2], 1)
        return self.scale * output[:, self.order], other, torch.ones(1, 1)


@pytest.mark.parametrize(
    "agent_settings",
    [
        {"rule": "thesis", "name": "psu-action-cell", "step_size": 0.01},
        {"name": "psu-action-cell", "env_id": "CartPole-v1"},
        {"window": 5, "averaging": 0, "step_count": 600, "step_size": 0.002},
    ],
    ids=str,
)
def test_cell_that_kernels_call_matches_autograd(agent_settings):
    error = measure_backend_error(IrregularCell, is_compiled=False, hidden_size=9, **agent_settings)
    assert error < 2e-4


def test_cell_that_kernels_call_learns_from_many_streams_inside_inference_mode():
    def learn_streams(backend):
        envs = gym.make_vec(R6, 11)
        with torch.inference_mode():
            agent = make_agent(envs, cell=IrregularCell, hidden_size=4, backend=backend, seed=0)
            return run(agent, envs, 11 * 40, seed=0).auc

    assert learn_streams("numba") == pytest.approx(learn_streams("torch"), rel=1e-4)


def test_exception_in_cell_passes_through_kernel():
    class InterruptedCell(IrregularCell):
        is_interrupted = False

        def forward(self, x, state):
            if self.is_interrupted:
                raise KeyboardInterrupt
            return super().forward(x, state)

    agent = make_agent(gym.make(R6), cell=InterruptedCell, seed=0)
    expected, InterruptedCell.is_interrupted = agent.reset([1, 0]), True
    with pytest.raises(KeyboardInterrupt):
        agent.step(0, [1, 0])
    InterruptedCell.is_interrupted = False
    assert np.array_equal(agent.reset([1, 0]), expected)


@pytest.mark.parametrize("cell", [nn.LSTMCell, IrregularCell])
@pytest.mark.parametrize(("saved", "loaded"), [("torch", "numba"), ("numba", "torch")])
def test_agent_with_custom_cell_continues_on_other_backend(cell, saved, loaded, tmp_path):
    env = gym.make(R6)
    steps = collect_transitions(env, 50)
    agent = make_agent(env, cell=cell, backend=saved, seed=0)
    step_sequentially(agent, steps[:29])
    agent.save(tmp_path / "agent")
    other = load_agent(tmp_path / "agent", cell=cell, backend=loaded)
    expected = np.array(step_sequentially(agent, steps[29:], False))
    assert step_sequentially(other, steps[29:], False) == pytest.approx(expected, abs=1e-4)
