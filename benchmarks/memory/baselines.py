"""Two online learners in JAX that predict the discounted sum of ``observation[0]``.

Each takes ``observations`` of shape ``[steps, width]``, and returns its prediction on each step.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type Tree = Any
RTU_UNITS = 128
LSTM_UNITS = 32


def _init_adam(weights: Tree) -> Tree:
    """Return the weights, their first and second moments, and the update count."""
    zeros = jax.tree.map(jnp.zeros_like, weights)
    return weights, zeros, zeros, 0.0


def _apply_adam(optimizer: Tree, direction: Tree, step_size: float) -> Tree:
    """Ascend ``direction`` with betas (0.9, 0.9999). Only the second moment is bias-corrected."""
    weights, mean, square, count = optimizer
    mean = jax.tree.map(lambda m, g: m + 0.1 * (g - m), mean, direction)
    square = jax.tree.map(lambda s, g: s + 1e-4 * (g * g - s), square, direction)
    bias = -jnp.expm1((count + 1) * np.log1p(-1e-4))
    weights = jax.tree.map(
        lambda w, m, s: w + step_size * m / (jnp.sqrt(s / bias) + 1e-8), weights, mean, square
    )
    return weights, mean, square, count + 1


@jax.jit
def train_rtu(
    observations: Any, discount: float, seed: int, step_size: float, td_lambda: float
) -> Any:
    """Train recurrent trace units (Elelimy et al., 2024) with exact RTRL and TD(λ).

    A unit is h ← p h + √(1 - |p|²) W x with the pole p = exp(-decay + i angle), then a ReLU.
    """
    width = observations.shape[1]
    keys = jax.random.split(jax.random.key(seed), 3)
    sample_uniform = partial(jax.random.uniform, shape=(RTU_UNITS,))
    weights = {
        "log_decay": jnp.log(-0.5 * jnp.log(sample_uniform(keys[0], minval=0.5, maxval=0.9999))),
        "log_angle": jnp.log(sample_uniform(keys[1], minval=1e-3, maxval=np.pi / 2)),
        "input": jax.random.normal(keys[2], (2, width, RTU_UNITS)) / width**0.5,
        "output": jnp.zeros((2, RTU_UNITS)),
        "bias": jnp.zeros(()),
    }

    def step(carry: Tree, x: Any) -> Tree:
        optimizer, eligibility, (h, dh_decay, dh_angle, dh_input), previous_value = carry
        w = optimizer[0]
        decay = jnp.exp(w["log_decay"])
        angle = jnp.exp(w["log_angle"])
        pole = jnp.exp(lax.complex(-decay, angle))
        norm = jnp.sqrt(-jnp.expm1(-2 * decay))
        projection = lax.complex(*(x @ w["input"]))
        # The RTRL sensitivities of h to log_decay, log_angle and the input weights.
        dh_decay = pole * (dh_decay - decay * h) + projection * decay * (1 / norm - norm)
        dh_angle = pole * (dh_angle + 1j * angle * h)
        dh_input = pole * dh_input + jnp.outer(x, norm)
        h = pole * h + norm * projection
        features = jax.nn.relu(jnp.stack([h.real, h.imag]))
        value = jnp.vdot(w["output"], features) + w["bias"]
        dvalue_dh = w["output"] * (features > 0)
        td_error = x[0] + discount * value - previous_value
        direction = jax.tree.map(lambda e: td_error * e, eligibility)
        optimizer = _apply_adam(optimizer, direction, step_size)

        def apply_chain_rule(sensitivity: Any) -> Any:
            return dvalue_dh[0] * sensitivity.real + dvalue_dh[1] * sensitivity.imag

        gradient = {
            "log_decay": apply_chain_rule(dh_decay),
            "log_angle": apply_chain_rule(dh_angle),
            "input": jnp.stack([apply_chain_rule(dh_input), apply_chain_rule(1j * dh_input)]),
            "output": features,
            "bias": 1.0,
        }
        eligibility = jax.tree.map(lambda e, g: discount * td_lambda * e + g, eligibility, gradient)
        return (optimizer, eligibility, (h, dh_decay, dh_angle, dh_input), value), value

    eligibility = jax.tree.map(jnp.zeros_like, weights)
    zeros = jnp.zeros(RTU_UNITS, jnp.complex64)
    state = (zeros, zeros, zeros, jnp.tile(zeros, (width, 1)))
    return lax.scan(step, (_init_adam(weights), eligibility, state, 0.0), observations)[1]


@partial(jax.jit, static_argnames="bptt_length")
def train_lstm(
    observations: Any,
    discount: float,
    seed: int,
    step_size: float,
    td_lambda: float,
    bptt_length: int,
) -> Any:
    """Train an LSTM toward λ-returns by truncated BPTT, once per ``bptt_length // 4`` steps."""
    stride = bptt_length // 4
    steps, width = observations.shape
    keys = jax.random.split(jax.random.key(seed), 2)
    sample_uniform = partial(jax.random.uniform, minval=-1, maxval=1)
    weights = {
        "input": sample_uniform(keys[0], (width, 4 * LSTM_UNITS)) / width**0.5,
        "state": sample_uniform(keys[1], (LSTM_UNITS, 4 * LSTM_UNITS)) / LSTM_UNITS**0.5,
        "gates": jnp.repeat(jnp.array([0.0, 1, 0, 0]), LSTM_UNITS),  # forget-gate bias of 1
        "output": jnp.zeros(LSTM_UNITS),
        "bias": jnp.zeros(()),
    }

    def compute_objective(w: Tree, initial_state: Tree, xs: Any) -> Tree:
        """Return minus the mean squared error, the next initial state and the new predictions."""

        def step_cell(state: Tree, projection: Any) -> Tree:
            i, f, g, o = jnp.split(projection + state[0] @ w["state"], 4)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            state = jnp.stack([jax.nn.sigmoid(o) * jnp.tanh(c), c])
            return state, state

        def compute_return(next_return: Any, transition: Tree) -> Tree:
            cumulant, next_value = transition
            bootstrap = td_lambda * next_return + (1 - td_lambda) * next_value
            lambda_return = cumulant + discount * bootstrap
            return lambda_return, lambda_return

        states = lax.scan(step_cell, initial_state, xs @ w["input"] + w["gates"])[1]
        values = states[:, 0] @ w["output"] + w["bias"]
        detached = lax.stop_gradient(values)
        returns = lax.scan(compute_return, detached[-1], (xs[1:, 0], detached[1:]), reverse=True)[1]
        return -((returns - values[:-1]) ** 2).mean(), (states[stride - 1], values[-stride:])

    def update_weights(carry: Tree, chunk: Any) -> Tree:
        optimizer, state, xs = carry
        xs = jnp.concatenate([xs[stride:], chunk])
        compute_gradient = jax.grad(compute_objective, has_aux=True)
        direction, (state, values) = compute_gradient(optimizer[0], state, xs)
        return (_apply_adam(optimizer, direction, step_size), state, xs), values

    chunks = jnp.pad(observations, [(0, -steps % stride), (0, 0)]).reshape(-1, stride, width)
    carry = _init_adam(weights), jnp.zeros((2, LSTM_UNITS)), jnp.zeros((bptt_length, width))
    return lax.scan(update_weights, carry, chunks)[1].ravel()[:steps]
