"""Truncated BPTT with Adam, Polyak averaging, change detection and the cold-start loss."""

from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.speed.jax_baseline.tasks import Config, Task, Tree, compute_td_targets

# The values that docs/agents.md gives.
ADAM_BETAS = (0.8, 0.9999)
ADAM_EPSILON = 1e-8
MEMORY_LR_MULTIPLIER = 1.5
COLD_START_INTERVAL = 512
COLD_START_STEPS = 128
CUSUM_SLACK = 0.01
CUSUM_THRESHOLD = 16.0
MAX_AVERAGING_SPAN = 40_000
MIN_AVERAGING_RATE = 1e-3


class Parameter(NamedTuple):
    """A weight array, its Polyak average, and Adam's moments."""

    value: Any
    average: Any
    mean: Any
    square: Any


class Carry(NamedTuple):
    """The state between two windows."""

    parameters: Tree
    update_counts: Any  # per action index, and last the count for the shared weights
    online_branch: Tree
    averaged_state: Tree  # it shares the online branch's sensitivities
    cold_start_branch: Tree
    last_input: Any
    last_action_index: Any
    steps_since_cold_start: Any
    cold_start_steps_left: Any
    detector: Any  # steps since the last change, mean loss, CUSUM statistic


def learn_truncated_bptt(
    network: Any, config: Config, task: Task, weights: Tree, initial_input: Any, rows: Any
) -> Any:
    """Train ``network``, a class of ``unrolled``, and return its averaged weights' predictions."""
    bptt_length = config.window
    cell_count = len(weights["cell"]["b"])
    cold_start_length = COLD_START_STEPS + getattr(config, "rehearsal", 0)
    is_observation = jnp.arange(len(initial_input)) >= len(initial_input) - task.observation_size

    def compute_gradient(
        w: Tree, branch: Tree, xs: Any, action_indices: Any, gvf_signals: Any, override: Tree
    ) -> Tree:
        """Return the gradient, each cell's use count, the next branch and the predictions.

        ``override`` is a flag, and the TD targets to use instead of the branch's own if it is set.
        """

        def compute_loss(autodiff_weights: Tree, perturbations: Any) -> Tree:
            logits, activations = network.unroll_window(
                w | autodiff_weights, branch, xs, action_indices, perturbations
            )
            ys = lax.stop_gradient(jax.nn.sigmoid(logits))
            targets = jnp.where(*override, compute_td_targets(task, gvf_signals, ys[1:]))
            cross_entropy = jax.nn.softplus(logits[:-1]) - targets * logits[:-1]
            return (gvf_signals[:, 2] * cross_entropy).sum(), (activations, ys)

        autodiff_weights = {key: w[key] for key in network.autodiff_keys}
        (gradient, deltas), (activations, ys) = jax.grad(compute_loss, (0, 1), has_aux=True)(
            autodiff_weights, network.zero_perturbations
        )
        action_mask = jax.nn.one_hot(action_indices, cell_count).at[-1].set(0)
        gradient |= network.compute_scan_gradient(activations, xs, deltas, action_mask)
        sensitivities = network.update_sensitivities(branch[1], xs, action_indices)
        return gradient, action_mask.sum(axis=0), (_get_last_state(activations), sensitivities), ys

    def learn_window(carry: Carry, window: Tree) -> Tree:
        rows, total_steps = window
        xs = jnp.vstack([carry.last_input, task.inputs[rows]])
        action_indices = jnp.append(carry.last_action_index, task.action_indices[rows])
        gvf_signals = task.gvf_signals[rows]
        steps_left = carry.cold_start_steps_left
        w = _get_field(carry.parameters, "value")
        averaged_logits, averaged_activations = network.unroll_window(
            _get_field(carry.parameters, "average"),
            (carry.averaged_state, carry.online_branch[1]),
            xs,
            action_indices,
            network.zero_perturbations,
        )
        averaged_ys = jax.nn.sigmoid(averaged_logits)
        gradient, use_counts, online_branch, online_ys = compute_gradient(
            w, carry.online_branch, xs, action_indices, gvf_signals, (False, 0)
        )

        def add_cold_start_gradient() -> Tree:
            is_repeating_reset = steps_left > COLD_START_STEPS
            is_reset = jnp.full(bptt_length + 1, is_repeating_reset)
            is_reset = is_reset.at[0].set(steps_left >= COLD_START_STEPS)
            has_started = steps_left < cold_start_length
            cold_gradient, cold_use_counts, branch, _ = compute_gradient(
                w,
                jax.tree.map(lambda array: array * has_started, carry.cold_start_branch),
                xs * (is_observation | ~is_reset[:, None]),
                action_indices * ~is_reset,
                gvf_signals,
                (is_repeating_reset, compute_td_targets(task, gvf_signals, online_ys[1:])),
            )
            total = jax.tree.map(lambda a, b: a + config.practice * b, gradient, cold_gradient)
            return total, use_counts + cold_use_counts, branch

        gradient, use_counts, cold_start_branch = lax.cond(
            steps_left > 0,
            add_cold_start_gradient,
            lambda: (gradient, use_counts, carry.cold_start_branch),
        )
        is_used = use_counts > 0
        update_counts = carry.update_counts + jnp.append(is_used, True)
        losses = (_sum_squared_td_errors(task, gvf_signals, ys) for ys in (averaged_ys, online_ys))
        detector = _update_change_detector(config, carry.detector, *losses)
        parameters = _apply_gradients(
            config, carry.parameters, gradient, update_counts, is_used, total_steps, detector[0]
        )
        elapsed = carry.steps_since_cold_start + bptt_length
        is_due = elapsed >= COLD_START_INTERVAL
        steps_left = jnp.where(is_due, cold_start_length, jnp.maximum(steps_left - bptt_length, 0))
        next_carry = Carry(
            parameters=parameters,
            update_counts=update_counts,
            online_branch=online_branch,
            averaged_state=_get_last_state(averaged_activations),
            cold_start_branch=cold_start_branch,
            last_input=xs[-1],
            last_action_index=action_indices[-1],
            steps_since_cold_start=jnp.where(is_due, 0, elapsed),
            cold_start_steps_left=steps_left,
            detector=detector,
        )
        return next_carry, averaged_ys[1:]

    initial_branch = (network.initial_state, network.initial_sensitivities)
    initial_carry = Carry(
        parameters=jax.tree.map(lambda w: Parameter(w, w, 0 * w, 0 * w), weights),
        update_counts=jnp.zeros(cell_count + 1),
        online_branch=initial_branch,
        averaged_state=network.initial_state,
        cold_start_branch=initial_branch,
        last_input=initial_input,
        last_action_index=0,
        steps_since_cold_start=0,
        cold_start_steps_left=0,
        detector=jnp.zeros(3),
    )
    windows = rows.reshape(-1, bptt_length)
    total_steps = bptt_length * jnp.arange(1, len(windows) + 1)
    predictions = lax.scan(learn_window, initial_carry, (windows, total_steps))[1]
    return predictions.reshape(len(rows), -1)


def _get_field(parameters: Tree, name: str) -> Tree:
    return jax.tree.map(attrgetter(name), parameters, is_leaf=lambda x: isinstance(x, Parameter))


def _get_last_state(activations: Tree) -> Tree:
    return jax.tree.map(itemgetter(-1), activations[0])


def _sum_squared_td_errors(task: Task, gvf_signals: Any, ys: Any) -> Any:
    td_errors = compute_td_targets(task, gvf_signals, ys[1:]) - ys[:-1]
    return (gvf_signals[:, 2] * td_errors**2).sum()


def _update_change_detector(
    config: Config, detector: Any, averaged_loss: Any, online_loss: Any
) -> Any:
    """CUSUM test on ``(averaged_loss - online_loss) / mean_loss``, clipped to [-1, 1].

    Above ``CUSUM_THRESHOLD`` it shrinks ``steps_since_change``, which raises the learning rate.
    """
    steps_since_change, mean_loss, cusum = detector
    steps_since_change += config.window
    span = config.window + 0.5 * steps_since_change
    mean_loss += (averaged_loss - mean_loss) * config.window / span
    increment = jnp.clip((averaged_loss - online_loss) / mean_loss, -1, 1)
    cusum = jnp.maximum(cusum + increment - CUSUM_SLACK, 0)
    steps_since_change *= jnp.exp(-config.adaptation * jnp.maximum(cusum - CUSUM_THRESHOLD, 0))
    return jnp.array([steps_since_change, mean_loss, jnp.minimum(cusum, CUSUM_THRESHOLD)])


def _apply_gradients(
    config: Config,
    parameters: Tree,
    gradient: Tree,
    update_counts: Any,
    is_used: Any,
    total_steps: Any,
    steps_since_change: Any,
) -> Tree:
    """Apply Adam and update the Polyak average. Cells that the window did not use are skipped."""
    beta1, beta2 = ADAM_BETAS
    schedule_steps = jnp.sqrt(total_steps * steps_since_change)
    base_lr = config.step_size / (1 + schedule_steps / config.decay_steps) ** config.decay_power
    averaging_fraction = config.averaging * steps_since_change / total_steps

    def update_parameter(
        old: Parameter, g: Any, count: Any, mask: Any, lr: Any, limit: float, weight_decay: float
    ) -> Parameter:
        count, mask = (jnp.reshape(a, (-1,) + (1,) * (g.ndim - 1)) for a in (count, mask))
        mean = beta1 * old.mean + (1 - beta1) * g
        square = beta2 * old.square + (1 - beta2) * g * g
        bias_correction = lax.rsqrt(-jnp.expm1(count * np.log(beta2)))
        step = mean / (1 - beta1**count) / (jnp.sqrt(square) * bias_correction + ADAM_EPSILON)
        value = old.value - lr * (jnp.clip(step, -limit, limit) + weight_decay * old.value)
        rate = 1 / jnp.minimum(1 + averaging_fraction * (count - 1), MAX_AVERAGING_SPAN)
        stride = jnp.ceil(MIN_AVERAGING_RATE / rate)
        strided_rate = jnp.where(count % stride == 0, stride * rate, 0)
        new = Parameter(value, old.average + strided_rate * (value - old.average), mean, square)
        return jax.tree.map(lambda a, b: jnp.where(mask, a, b), new, old)

    def update_shared(key: str) -> Parameter:
        lr = base_lr
        limit = config.step_limit
        if key.startswith("heads"):
            lr *= config.head_factor
            limit = np.inf
        elif key == "memory":
            lr *= MEMORY_LR_MULTIPLIER
        weight_decay = getattr(config, "weight_decay", 0)
        return update_parameter(
            parameters[key], gradient[key], update_counts[-1], True, lr, limit, weight_decay
        )

    cell = {
        key: update_parameter(
            parameters["cell"][key], g, update_counts[:-1], is_used, base_lr, config.step_limit, 0
        )
        for key, g in gradient["cell"].items()
    }
    return {key: cell if key == "cell" else update_shared(key) for key in parameters}
