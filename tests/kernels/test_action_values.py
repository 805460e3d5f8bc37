"""The kernel of the action-value network equals its torch definition."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import RandomEnv, collect_transitions

from psu_agents import make_agent
from psu_agents.core.action_values import spec as constants
from psu_agents.policy.torch_step import PredictorStep

SMALL_SETTINGS = {"preset": "policy", "hidden_size": 4, "memory_size": 8, "readout_size": 8}
SMALL_SETTINGS |= {"lag_count": 21, "action_memory_size": 5, "seed": 0}
MIXED = spaces.Dict(cue=spaces.Discrete(5), sensor=spaces.Box(-9, 9, (2,)))
CASES = {
    "mixed": (MIXED, spaces.Discrete(3, start=-1), {}),
    "grid": (spaces.Discrete(3), spaces.MultiDiscrete([3, 4]), {"action_memory_size": 40}),
    "factored grid": (spaces.Discrete(2), spaces.MultiDiscrete([9, 8]), {}),
    "board": (spaces.MultiDiscrete([3] * 4), spaces.Discrete(4), {}),
    "wide board": (spaces.Tuple([spaces.MultiDiscrete([30] * 5), MIXED]), spaces.Discrete(5), {}),
    "hashed": (spaces.MultiBinary(131), spaces.Discrete(2), {}),
    "continuous actions": (MIXED, spaces.Box(-1, 1, (2,)), {}),
    "binary actions": (spaces.Box(0, 1, (3,)), spaces.MultiBinary(3), {}),
    "few bins": (MIXED, spaces.Discrete(2), {"count_bins": 2}),
    "many bins": (spaces.Discrete(2), spaces.Discrete(2), {"count_bins": 70}),
    "no read": (MIXED, spaces.Discrete(2), {"lag_count": 0}),
    "no rows": (MIXED, spaces.Discrete(2), {"action_memory_size": 0}),
}


def train_agent(case, step_count):
    observation_space, action_space, settings = CASES[case]
    env = RandomEnv(observation_space, action_space)
    agent = make_agent(env, **SMALL_SETTINGS | settings)
    steps = collect_transitions(env, step_count + 60)
    for _ in iter_steps(agent, steps[:step_count]):
        pass
    return agent, steps[step_count:]


def iter_steps(agent, steps):
    """Yield ``(observation, action, reward, terminated, is_first)`` after the agent takes each."""
    needs_reset = True
    for observation, action, reward, next_observation, terminated, truncated in steps:
        if needs_reset:
            agent.reset(observation)
            yield observation, action, 0.0, False, True
        agent.step(action, next_observation, reward=reward, terminated=terminated)
        yield next_observation, action, reward, terminated, False
        needs_reset = terminated or truncated


def read_arrays(agent, prefix):
    names = agent.predictor.action_values.spec.weight_shapes
    state = agent.state_dict()
    return {name: state[f"action_values/{prefix}{name}"] for name in names}


def convert_to_raw(encoding, value):
    encoding.write_values(value, raw := np.zeros(encoding.width))
    return torch.tensor(raw)[None]


@pytest.mark.parametrize("case", CASES)
def test_frozen_steps_equal_torch(case):
    agent, steps = train_agent(case, 700)
    agent.learning = False
    step = PredictorStep(agent)
    state = torch.zeros(1, step.state_size)
    for observation, action, *_, is_first in iter_steps(agent, steps):
        raw = convert_to_raw(agent.predictor.encoder.rows.observations, observation)
        flat_action = torch.tensor(np.ravel(action)[None], dtype=torch.float64)
        parts, state = step(state, raw, flat_action, torch.tensor([is_first]))
        assert parts["state"][0].detach().numpy() == pytest.approx(agent.state, abs=2e-4)
    assert abs(agent.state[agent.state_slices["action_values"]]).max() > 1e-3


@pytest.mark.parametrize("case", CASES)
def test_gradients_equal_autograd(case):
    agent, steps = train_agent(case, 5 * constants.BATCH_SIZE)
    network, space = agent.export_network().action_values, agent.action_space
    structure, previous = network.spec.actions, None
    for _, action, reward, terminated, is_first in iter_steps(agent, steps):
        saved = agent.state_dict()
        state = torch.tensor(saved["stream/action_values"])[None]
        if not is_first:
            code = torch.tensor(saved["stream/last_action"])[None]
            if structure.is_enumerated:
                index = np.ravel(action - space.start) @ structure.strides
                code = torch.eye(structure.size)[None, index]
            scaled = torch.tensor([reward / saved["action_values/totals"][-1] ** 0.5])
            next_value = network.split_state(state)["value_summary"][:, -1] * (not terminated)
            network.compute_loss(previous, code, scaled, next_value).backward()
        previous = state
    for name, actual in read_arrays(agent, "gradient/").items():
        gradient = network.get_parameter(name).grad
        expected = 0 * actual if gradient is None else gradient.numpy()
        assert actual == pytest.approx(expected, abs=1e-3 * float(abs(expected).max(initial=0))), (
            name
        )
    assert network.first_layer.grad.abs().max() > 0.01


def test_update_equals_torch_adam():
    step_count = 3 * constants.BATCH_SIZE
    agent, _ = train_agent("grid", step_count - 1)
    before, gradients = read_arrays(agent, ""), read_arrays(agent, "gradient/")
    means, squares = read_arrays(agent, "mean/"), read_arrays(agent, "square/")
    agent, _ = train_agent("grid", step_count)
    first_beta, decay = constants.ADAM_BETAS[0], (1 + step_count / constants.DECAY_STEPS) ** -0.5
    for name, actual in read_arrays(agent, "").items():
        # The last step's gradient is only in the new mean.
        gradient = (read_arrays(agent, "mean/")[name] - first_beta * means[name]) / (1 - first_beta)
        assert gradient == pytest.approx(gradients[name] / constants.BATCH_SIZE, abs=0.1)
        weights = torch.tensor(before[name], requires_grad=True)
        rate = agent.config["value_step_size"] * constants.LR_MULTIPLIERS.get(name, 1) * decay
        optimizer = torch.optim.Adam([weights], rate, constants.ADAM_BETAS)
        moments = {"exp_avg": means[name], "exp_avg_sq": squares[name], "step": 2.0}
        optimizer.state[weights] = {key: torch.tensor(value) for key, value in moments.items()}
        weights.grad = torch.tensor(gradient)
        optimizer.step()
        assert actual == pytest.approx(weights.detach().numpy(), abs=1e-4), name
    assert not np.array_equal(read_arrays(agent, "")["row_heads"], before["row_heads"])
