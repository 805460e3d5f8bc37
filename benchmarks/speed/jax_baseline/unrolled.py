"""The networks that are trained by truncated BPTT, unrolled over one window.

A weight that is used inside a scan gets its gradient from one matrix product per window, which is
faster than a sum carried through the scan. For that, ``perturbations`` of 0 are added to its
outputs, and their gradients (``deltas``) are those of the outputs. The weights in ``autodiff_keys``
are used outside the scan, and are differentiated by JAX.

A branch is a pair of the recurrent state and the linear memory's RTRL sensitivities.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.speed.jax_baseline.networks import make_initial_state, step_gru, step_network
from benchmarks.speed.jax_baseline.tasks import Tree
from psu_agents import Agent


def _compute_cell_gradient(inputs: Any, states: Any, deltas: Any, action_mask: Any) -> Tree:
    sum_by_action = partial(jnp.einsum, "ts,ti,to->sio", action_mask)
    return {
        "w": sum_by_action(inputs, deltas[:, 0]),
        "u": sum_by_action(states, deltas[:, 1]),
        "b": action_mask.T @ deltas[:, 0],
    }


def _select_cell(w: Tree, action_index: Any) -> Tree:
    return jax.tree.map(lambda stacked: stacked[action_index], w["cell"])


class ActionGRU:
    """A GRU with a set of weights for each action, and no linear memory."""

    autodiff_keys = ("heads", "heads_bias")
    initial_sensitivities = ()

    def __init__(self, agent: Agent, weights: Tree, unroll: int) -> None:
        self._name = agent.config["name"]
        self._scan = partial(lax.scan, unroll=unroll)
        self.initial_state = make_initial_state(self._name, weights)
        gate_count = 3 * len(self.initial_state[0])
        self.zero_perturbations = jnp.zeros((agent.config["window"] + 1, 2, gate_count))

    def unroll_window(
        self, w: Tree, branch: Tree, xs: Any, action_indices: Any, perturbations: Any
    ) -> tuple[Any, Tree]:
        """Return the logits, and the activations: the state before each timestep comes first."""

        def step(state: Tree, timestep: Tree) -> Tree:
            x, action_index, perturbation = timestep
            cell = _select_cell(w, action_index)
            next_state, logits = step_network(self._name, cell, w, state, x, perturbation)
            return next_state, (state, logits)

        states, logits = self._scan(step, branch[0], (xs, action_indices, perturbations))[1]
        return logits, (states, ())

    def compute_scan_gradient(
        self, activations: Tree, xs: Any, deltas: Any, action_mask: Any
    ) -> Tree:
        h, _, y = activations[0]
        inputs = jnp.concatenate([xs, y], axis=1) if self._name.startswith("psu-") else xs
        return {"cell": _compute_cell_gradient(inputs, h, deltas, action_mask)}

    def update_sensitivities(self, sensitivities: Tree, xs: Any, action_indices: Any) -> Tree:
        return sensitivities


class MemoryNetwork:
    """``psu-memory``. Whatever depends only on the linear memory and ``xs`` is outside the scan."""

    autodiff_keys = ("memory", "first_outer", "first_bias", "second_bias", "heads", "heads_bias")

    def __init__(self, agent: Agent, weights: Tree, unroll: int) -> None:
        self._scan = partial(lax.scan, unroll=unroll)
        memory = agent.export_network().bank
        self._action_count = memory.spec.inputs.action_size
        self._output_scale = memory.spec.output_scale
        self._gains = jnp.tile(memory.gains.numpy(), 2)
        self._poles = lax.complex(*memory.poles.numpy())
        timestep_count = agent.config["window"] + 1
        self._pole_powers = self._poles ** jnp.arange(timestep_count - 2, -1, -1)[:, None]
        hidden_size, readout_size = weights["first_inner"].shape
        question_count = len(weights["heads_bias"])
        self.initial_state = jnp.zeros(hidden_size), jnp.zeros(question_count)
        feature_count, _, memory_size = weights["memory"].shape
        self.initial_sensitivities = jnp.zeros((feature_count, memory_size), jnp.complex64)
        shapes = (2, 3 * hidden_size), (readout_size,), (readout_size,), (question_count,)
        self.zero_perturbations = tuple(jnp.zeros((timestep_count, *shape)) for shape in shapes)

    @staticmethod
    def split_weights(weights: Tree, source: Tree) -> Tree:
        """Split each layer by whether its inputs are computed inside or outside the scan."""
        hidden_size = weights["cell"]["u"].shape[1]
        inner_size = hidden_size + len(source["readout.1.bias"])
        first_layer = source["readout.0.weight"].T
        split = {
            "memory": source["bank.weight"],
            "first_inner": first_layer[:hidden_size],
            "first_outer": first_layer[hidden_size:],
            "first_bias": source["readout.0.bias"],
            "second": source["readout.1.weight"].T,
            "second_bias": source["readout.1.bias"],
            "heads_inner": weights["heads"][:inner_size],
            "heads": weights["heads"][inner_size:],
        }
        return jax.tree.map(jnp.asarray, weights | split)

    def _compute_input_features(self, xs: Any, action_indices: Any) -> Any:
        """Return the input, the observation on resets, and action × observation products."""
        actions, observations = jnp.split(xs, [self._action_count], axis=1)
        is_reset = (action_indices == 0)[:, None]
        reset_features = is_reset * jnp.pad(observations, [(0, 0), (1, 0)], constant_values=1)
        products = (actions[:, :, None] * observations[:, None]).reshape(len(xs), -1)
        return jnp.hstack([xs, reset_features, products])

    def unroll_window(
        self, w: Tree, branch: Tree, xs: Any, action_indices: Any, perturbations: Any
    ) -> tuple[Any, Tree]:
        """Return the logits, and the activations: the state before each timestep comes first."""

        def step_memory(m: Any, timestep: Tree) -> Tree:
            projection, action_index = timestep
            m = jnp.where(action_index > 0, self._poles * m, 0) + projection
            return m, m

        def step(state: Tree, timestep: Tree) -> Tree:
            x, action_index, gate_offsets, first_offset, second_offset, logits = timestep
            h, y = (array * (action_index > 0) for array in state)
            cell = _select_cell(w, action_index)
            h_next = step_gru(cell, h, jnp.concatenate([x, y]), gate_offsets)
            z = jax.nn.silu(h_next @ w["first_inner"] + first_offset)
            features = jnp.concatenate([h_next, z + jax.nn.silu(z @ w["second"] + second_offset)])
            logits += features @ w["heads_inner"]
            return (h_next, jax.nn.sigmoid(logits)), (logits, ((h, y), (z, features)))

        state, sensitivities = branch
        input_features = self._compute_input_features(xs, action_indices)
        projections = lax.complex(*jnp.einsum("ti,icj->ctj", input_features, w["memory"]))
        # The memory is linear in its weights, so its state follows from the sensitivities.
        initial_m = (sensitivities * lax.complex(w["memory"][:, 0], w["memory"][:, 1])).sum(axis=0)
        m = self._scan(step_memory, initial_m, (projections, action_indices))[1]
        normalized = jnp.hstack([m.real, m.imag]) * self._gains
        soft_clipped = self._output_scale * normalized * lax.rsqrt(1 + normalized**2 / 16)
        outer_features = jnp.hstack([soft_clipped, xs])
        offsets = (
            perturbations[0],
            perturbations[1] + outer_features @ w["first_outer"] + w["first_bias"],
            perturbations[2] + w["second_bias"],
            perturbations[3] + outer_features @ w["heads"] + w["heads_bias"],
        )
        return self._scan(step, state, (xs, action_indices, *offsets))[1]

    def compute_scan_gradient(
        self, activations: Tree, xs: Any, deltas: Any, action_mask: Any
    ) -> Tree:
        (h, y), (z, features) = activations
        return {
            "cell": _compute_cell_gradient(jnp.hstack([xs, y]), h, deltas[0], action_mask),
            "first_inner": features[:, : h.shape[1]].T @ deltas[1],
            "second": z.T @ deltas[2],
            "heads_inner": features.T @ deltas[3],
        }

    def update_sensitivities(self, sensitivities: Any, xs: Any, action_indices: Any) -> Any:
        """Advance the RTRL sensitivities over all timesteps but the last."""
        no_reset_from = jnp.cumprod(action_indices[-2::-1] > 0)[::-1]
        features = self._compute_input_features(xs, action_indices)[:-1]
        features *= jnp.append(no_reset_from[1:], 1)[:, None]
        powers = self._pole_powers
        increment = lax.complex(features.T @ powers.real, features.T @ powers.imag)
        return no_reset_from[0] * powers[0] * self._poles * sensitivities + increment
