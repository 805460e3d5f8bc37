"""Networks of one cell and one output layer, and the thesis's one-step TD(0) update."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.speed.jax_baseline.tasks import Config, Task, Tree, compute_td_targets
from psu_agents import Agent


def export_weights(agent: Agent) -> Tree:
    """Return the agent's weights, with each cell's matrices fused and per-action cells stacked."""
    source = agent.export_network().get_weights()
    weights = {"heads": source["heads.weight"].T, "heads_bias": source["heads.bias"]}
    if "predictive.weight" in source:
        cells = [{"w": source["predictive.weight"].T, "b": source["predictive.bias"]}]
    else:
        prefixes = {name.rpartition(".")[0] for name in source if name.startswith("cells.")}
        cells = [_fuse_cell(agent.config["name"], source, prefix) for prefix in sorted(prefixes)]
    weights["cell"] = cells[0] if len(cells) == 1 else jax.tree.map(lambda *w: np.stack(w), *cells)
    return jax.tree.map(jnp.asarray, weights)


def _fuse_cell(name: str, source: Tree, prefix: str) -> Tree:
    """Concatenate the input and recurrent matrices, except for a GRU, which needs them apart."""
    input_weights = source[f"{prefix}.weight_ih"].T
    recurrent_weights = source[f"{prefix}.weight_hh"].T
    bias = source[f"{prefix}.bias"]
    if name.endswith(("gru", "memory")):
        return {"w": input_weights, "u": recurrent_weights, "b": bias}
    return {"w": np.concatenate([input_weights, recurrent_weights]), "b": bias}


def step_gru(cell: Tree, h: Any, x: Any, perturbations: Any) -> Any:
    r_x, z_x, n_x = jnp.split(x @ cell["w"] + cell["b"] + perturbations[0], 3, axis=-1)
    r_h, z_h, n_h = jnp.split(h @ cell["u"] + perturbations[1], 3, axis=-1)
    n = jnp.tanh(n_x + jax.nn.sigmoid(r_x + r_h) * n_h)
    return n + jax.nn.sigmoid(z_x + z_h) * (h - n)


def step_network(
    name: str, cell: Tree, weights: Tree, state: Tree, x: Any, perturbations: Any = (0, 0)
) -> Tree:
    """Return the next ``(h, c, y)`` and the logits. See ``unrolled`` for ``perturbations``."""
    h, c, y = state
    if name == "predictive" or name.startswith("psu-"):
        x = jnp.concatenate([x, y], axis=-1)
    if name.endswith("gru"):
        h = step_gru(cell, h, x, perturbations)
    else:
        cell_input = x if name == "predictive" else jnp.concatenate([x, h])
        preactivations = cell_input @ cell["w"] + cell["b"]
        if name.endswith("lstm"):
            i, f, g, o = jnp.split(preactivations, 4)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
        else:
            h = jax.nn.sigmoid(preactivations)
    logits = h @ weights["heads"] + weights["heads_bias"]
    return (h, c, jax.nn.sigmoid(logits)), logits


def make_initial_state(name: str, weights: Tree) -> Tree:
    hidden_size, question_count = weights["heads"].shape
    cell_size = hidden_size if name.endswith("lstm") else 0
    return jnp.zeros(hidden_size), jnp.zeros(cell_size), jnp.zeros(question_count)


def learn_td0(config: Config, task: Task, weights: Tree, initial_input: Any, rows: Any) -> Any:
    """Run Algorithm 1 of the thesis, and return the predictions of its line 8."""

    def step(carry: Tree, transition: Tree) -> Tree:
        weights, previous_state, x = carry
        x_next, gvf_signals = transition

        def predict(w: Tree) -> Tree:
            state = step_network(config.name, w["cell"], w, previous_state, x)[0]
            return state[2], state

        y, vjp, state = jax.vjp(predict, weights, has_aux=True)
        y_next = step_network(config.name, weights["cell"], weights, state, x_next)[0][2]
        td_errors = compute_td_targets(task, gvf_signals, y_next) - y
        (update,) = vjp(config.step_size * gvf_signals[2] * td_errors)
        return (jax.tree.map(jnp.add, weights, update), state, x_next), y_next

    carry = (weights, make_initial_state(config.name, weights), initial_input)
    transitions = (task.inputs[rows], task.gvf_signals[rows])
    return lax.scan(step, carry, transitions, unroll=config.unroll)[1]
