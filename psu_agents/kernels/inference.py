"""The loop for streams that only predict. It writes to nothing but their own buffers."""

from psu_agents.core.branches import AVERAGED, count_step
from psu_agents.core.learner import IDLE, EncodedBatch
from psu_agents.core.schedule import Schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.buffers import RolloutBuffers, advance_averaged_branch, get_branch_start
from psu_agents.kernels.network import Network, forward, write_inputs
from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.target_normalizer import (
    NormalizerKernel,
    copy_predictions,
    is_finite,
    predict,
    record_cumulants,
)


def advance(
    network: Network,
    normalizer: NormalizerKernel,
    schedule: Schedule,
    rule: UpdateRule,
    buffers: RolloutBuffers,
    batch: EncodedBatch,
    row_indices: Array,
    learn: bool,
    predictions: Array,
) -> int:
    """See ``Learner.advance``."""
    cache = buffers.cache
    scratch = buffers.normalizer_scratch
    timesteps = buffers.timesteps[0]
    for step in range(len(row_indices)):
        count = 0
        is_valid = True
        for stream, row in enumerate(row_indices[step]):
            if row != IDLE:
                timesteps[count] = get_branch_start(buffers, stream, AVERAGED) + 2
                action_index = batch.action_indices[row]
                write_inputs(network, cache, timesteps[count], batch.inputs[row], action_index)
                count += 1
        forward(network, cache, timesteps[:count])
        for stream, row in enumerate(row_indices[step]):
            if row != IDLE:
                outputs = cache.outputs[get_branch_start(buffers, stream, AVERAGED) + 2]
                is_valid &= is_finite(outputs)
                predict(normalizer, scratch, batch, row, outputs)
                copy_predictions(scratch, predictions[step, stream])
        if not is_valid:
            return step
        for stream, row in enumerate(row_indices[step]):
            if row != IDLE:
                advance_averaged_branch(buffers, stream)
                record_cumulants(normalizer, buffers.histories[stream], batch, row)
                count_step(buffers.counters[stream], False, False)
    return len(row_indices)
