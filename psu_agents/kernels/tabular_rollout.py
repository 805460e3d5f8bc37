"""The inner loops of ``run`` on a world: action sampling, table lookups and the oracle's RMSE."""

import numpy as np

from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.simd.lanes import (
    LANES,
    convert_to_double,
    load_masked,
    make_zeros,
    reduce_sum,
)


def sample_actions(thresholds: Array, uniform_samples: Array, actions: Array) -> None:
    """Fill ``actions`` by inverse transform sampling.

    ``thresholds`` holds the cumulative action probabilities, without the final 1.
    """
    for t in range(len(uniform_samples)):
        action = 0
        for threshold in thresholds:
            action += uniform_samples[t] >= threshold
        actions[t] = action


def simulate_table(
    next_state: Array,
    transition_indices: Array,
    initial_states: Array,
    actions: Array,
    states: Array,
    row_indices: Array,
) -> None:
    """Follow ``actions`` through a deterministic world, and fill ``states`` and ``row_indices``.

    The first two arrays are ``[state, action]``, and the last three ``[vector step, env]``.
    """
    for env_index, state in enumerate(initial_states):
        for t in range(len(actions)):
            index = (np.uintp(state), np.uintp(actions[t, env_index]))
            row_indices[t, env_index], state = transition_indices[index], next_state[index]
            states[t, env_index] = state


def accumulate_rmse(
    group_weights: Array,
    bin_size: int,
    rmse_sums: Array,
    predictions: Array,
    value_table: Array,
    table_rows: Array,
    first_step: int,
) -> None:
    """Add each step's RMSE to ``rmse_sums[group, step // bin_size]``.

    RMSE = sqrt(Σ_q group_weights[group, q] * (prediction_q - true_value_q)²) (thesis §3.3), where
    the true values of step ``first_step + t`` are ``value_table[table_rows[t]]``.
    """
    for group in range(len(group_weights)):
        bin_index = first_step // bin_size
        steps_left = bin_size - first_step % bin_size
        bin_sum = rmse_sums[group, bin_index]
        for t in range(len(table_rows)):
            if steps_left == 0:
                rmse_sums[group, bin_index] = bin_sum
                bin_index += 1
                steps_left = bin_size
                bin_sum = 0.0
            squared_errors = convert_to_double(make_zeros(1))
            for q in range(0, predictions.shape[1], LANES):
                error = load_masked(predictions, (t, q)) - load_masked(
                    value_table, (table_rows[t], q)
                )
                squared_errors += error * error * load_masked(group_weights, (group, q))
            bin_sum += np.sqrt(reduce_sum(squared_errors))
            steps_left -= 1
        rmse_sums[group, bin_index] = bin_sum
