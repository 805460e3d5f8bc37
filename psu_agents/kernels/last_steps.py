"""The pass after each batch that both backends share: it keeps each stream's last step."""

from typing import NamedTuple

from psu_agents.core.learner import IDLE, RESET, EncodedBatch
from psu_agents.kernels.prediction_stats import PredictionStats, update_prediction_stats
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import FLUSH_THRESHOLD, Array


class LastSteps(NamedTuple):
    """Each array has a row for each stream. The last three are empty unless they are needed."""

    transitions: Array  # the last raw row
    predictions: Array
    previous_transitions: Array  # the raw row before it
    inputs: Array  # the last encoded inputs
    averages: Array  # [stream, rate, averaged input]


def finish_batch(
    stats: PredictionStats,
    last_steps: LastSteps,
    averaged_inputs: Array,
    rates: Array,
    raw: Array,
    batch: EncodedBatch,
    row_indices: Array,
    learn: bool,
    predictions: Array,
    step_count: int,
) -> bool:
    """Record the first ``step_count`` vector steps. Returns False if ``stats`` finds divergence."""
    for stream in range(row_indices.shape[1]):
        for row in row_indices[: step_count if last_steps.averages.size else 0, stream]:
            if row != IDLE:
                _update_averages(last_steps.averages[stream], averaged_inputs, rates, batch, row)
        last = _find_previous_step(row_indices, stream, step_count)
        if last >= 0:
            row = row_indices[last, stream]
            before = _find_previous_step(row_indices, stream, last)
            transition = last_steps.transitions[stream]
            previous = raw[row_indices[before, stream]] if before >= 0 else transition
            _copy_row(previous, last_steps.previous_transitions[stream])
            _copy_row(raw[row], transition)
            _copy_row(predictions[last, stream], last_steps.predictions[stream])
            _copy_row(batch.inputs[row], last_steps.inputs[stream])
    return update_prediction_stats(stats, batch, row_indices[:step_count], learn, predictions)


@inline
def _update_averages(
    averages: Array, input_indices: Array, rates: Array, batch: EncodedBatch, row: int
) -> None:
    for index, rate in enumerate(rates):
        for column, source in enumerate(input_indices):
            value = batch.inputs[row, source]
            old = value if batch.action_indices[row] == RESET else averages[index, column]
            average = old + rate * (value - old)
            averages[index, column] = average if abs(average) > FLUSH_THRESHOLD else 0


@inline
def _find_previous_step(row_indices: Array, stream: int, step: int) -> int:
    """The latest vector step before ``step`` on which ``stream`` took a row, or -1."""
    step -= 1
    while step >= 0 and row_indices[step, stream] == IDLE:
        step -= 1
    return step


@inline
def _copy_row(source: Array, target: Array) -> None:
    for index in range(len(target)):
        target[index] = source[index]
