"""The TD targets of one step, in the units of the network's outputs."""

from psu_agents.core.learner import EncodedBatch
from psu_agents.core.scales import (
    MIN_TARGET_LIMIT,
    OFFSET,
    SAMPLE_COUNT,
    clip_target,
)
from psu_agents.kernels.normalizer_rows import (
    CUMULANT,
    DISCOUNT,
    HELD_OUT,
    INVERSE_STD,
    IS_AUTOREGRESSIVE,
    MIN_TARGET,
    PREDICTION,
    PREVIOUS_BASELINE,
    RAW_TARGET,
    TARGET,
    WEIGHT,
)
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array, gather
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    absolute,
    any_lane,
    load,
    load_masked,
    load_rows,
    maximum,
    store,
    where,
)
from psu_agents.kernels.target_normalizer import NormalizerKernel, predict
from ringcompass_envs.questions import compute_td_target


@inline
def compute_td_targets(
    normalizer: NormalizerKernel,
    scratch: Array,
    batch: EncodedBatch,
    row: int,
    outputs: Array,
    td_targets: Array,
    has_updated_scales: bool,
    is_target_branch: bool,
) -> bool:
    """Write the ``td_targets`` that ``outputs`` give. False if a target is out of its bounds.

    ``has_updated_scales`` is true after ``observe_cumulants``. The target branch goes first.
    """
    predict(normalizer, scratch, batch, row, outputs)
    cumulants = scratch[CUMULANT] if has_updated_scales else batch.gvf_signals[row, 0]
    is_inside = _compute_raw_targets(normalizer, scratch, batch, row, cumulants, td_targets)
    if is_target_branch and has_updated_scales:
        normalizer.observe_targets(scratch, batch, row)
    _standardize_targets(normalizer, scratch, td_targets)
    return is_inside


@inline
def _compute_raw_targets(
    normalizer: NormalizerKernel,
    scratch: Array,
    batch: EncodedBatch,
    row: int,
    cumulants: Array,
    td_targets: Array,
) -> bool:
    """From the predictions in the scratch. False if a target with a weight is out of bounds."""
    table = normalizer.table
    continues = 1.0 - batch.terminated[row]
    is_inside = True
    for q in range(0, td_targets.shape[1], LANES):
        discount = load_masked(batch.gvf_signals, (row, 1, q))
        weight = load_masked(batch.gvf_signals, (row, 2, q))
        own = load(scratch, (PREDICTION, q))
        then = _gather_then(normalizer, scratch[PREDICTION], q)
        target = compute_td_target(
            load_masked(cumulants, q), discount, continues * own, continues * then
        )
        if normalizer.any_bounded:
            low, high = load_rows(table, MIN_TARGET, q, 2)
            is_inside &= not any_lane(maximum(low - target, target - high) * weight > 0)
        store(scratch, (RAW_TARGET, q), target)
        store(td_targets, (WEIGHT, q), where(load(scratch, (HELD_OUT, q)) > 0, 0, weight))
        store(td_targets, (DISCOUNT, q), continues * discount)
    return is_inside


@inline
def _standardize_targets(normalizer: NormalizerKernel, scratch: Array, td_targets: Array) -> None:
    """Convert the raw targets to the units of the network's outputs."""
    table = normalizer.table
    for q in range(0, td_targets.shape[1], LANES):
        delta = load(scratch, (RAW_TARGET, q)) - load(table, (OFFSET, q))
        target = (delta - load(scratch, (PREVIOUS_BASELINE, q))) * load(table, (INVERSE_STD, q))
        if normalizer.any_autoregressive and any_lane(absolute(target) > MIN_TARGET_LIMIT):
            clipped = clip_target(target, load(table, (SAMPLE_COUNT, q)))
            target = where(load(table, (IS_AUTOREGRESSIVE, q)) > 0, clipped, target)
        store(td_targets, (TARGET, q), where(load(td_targets, (WEIGHT, q)) > 0, target, 0))


@inline
def _gather_then(normalizer: NormalizerKernel, values: Array, q: int) -> Vector:
    if normalizer.any_then:
        return gather(values, normalizer.then, q)
    return load(values, len(normalizer.then))
