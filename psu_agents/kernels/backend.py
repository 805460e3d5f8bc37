"""The learner that runs on the kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.architecture import Architecture
from psu_agents.core.branches import AVERAGED
from psu_agents.core.cell_program import CellProgram
from psu_agents.core.external_cell import ExternalCell
from psu_agents.core.heads import Heads
from psu_agents.core.learner import EncodedBatch, Predictions, RowIndices
from psu_agents.core.saved_state import LearnerState, WeightState
from psu_agents.core.scales import SCALE_ROWS
from psu_agents.core.schedule import create_schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels import inference, td0, truncated_bptt
from psu_agents.kernels.buffers import CURRENT, NEXT, get_branch_start
from psu_agents.kernels.cell_callbacks import CellCallbacks
from psu_agents.kernels.cell_layout import describe_cell
from psu_agents.kernels.layout import Layout
from psu_agents.kernels.recurrent_state import KernelRecurrentState
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.simd.dense import ADAM_MEAN, ADAM_SQUARE, AVERAGE, WEIGHTS
from psu_agents.kernels.simd.lanes import allocate_aligned
from psu_agents.kernels.target_normalizer import (
    NormalizerKernel,
    create_normalizer,
    update_derived_rows,
)


class KernelLearner:
    """See ``psu_agents.core.learner.Learner``."""

    def __init__(
        self,
        architecture: Architecture,
        heads: Heads,
        rule: UpdateRule,
        normalizer_type: type[NormalizerKernel],
        custom_cell: CellProgram | ExternalCell | None = None,
    ) -> None:
        self._layout = Layout(architecture, describe_cell(architecture, custom_cell))
        self._heads = heads
        self._rule = rule
        self._network = self._layout.create_network(heads, rule)
        self._external_cell = None if isinstance(custom_cell, CellProgram) else custom_cell
        self._untrained_arrays: dict[str, list[NDArray[Any]]] = {}  # such as that cell's buffers
        if self._external_cell:
            weights = self._network.cell_layer.values[:, : 1 + bool(rule.polyak_fraction)]
            self._cell_gradients = allocate_aligned(*weights[:, WEIGHTS].shape)
            self._untrained_arrays = self._external_cell.bind_weights(weights, self._cell_gradients)
        self._normalizer = create_normalizer(heads, normalizer_type)
        self._scales = self._normalizer.table[:SCALE_ROWS, : architecture.question_count]
        self._outages = self._normalizer.outages[:, : architecture.question_count]
        self._schedule = create_schedule()
        self._pending: KernelRecurrentState | None = None  # it holds TD(0)'s pending update
        self._flush = BoundKernel(td0.flush_pending_update, self._network)

    @property
    def scales(self) -> NDArray[np.float64]:
        return self._scales.copy()

    def create_streams(self, count: int, may_learn: bool) -> KernelRecurrentState:
        rule = self._rule
        network = self._network
        module: Any = (truncated_bptt if rule.uses_bptt else td0) if may_learn else inference
        bptt_length = rule.bptt_length if module is truncated_bptt else 0
        buffers = self._layout.create_buffers(count, bptt_length)
        for stream in range(count if rule.polyak_fraction else 0):
            start = get_branch_start(buffers, stream, AVERAGED)
            buffers.cache.buffer_indices[start : start + NEXT] = AVERAGE
        callbacks = None
        uses_td0 = module is td0
        if self._external_cell:
            callbacks = CellCallbacks(
                self._external_cell, network, self._cell_gradients, self._layout, buffers, uses_td0
            )
            buffers = buffers._replace(cache=buffers.cache._replace(external_calls=callbacks.calls))
        arguments = network, self._normalizer, self._schedule, rule, buffers
        loop = BoundKernel(module.advance, *arguments, is_slow=True)
        return KernelRecurrentState(self._layout, network, buffers, loop, uses_td0, callbacks)

    def advance(
        self,
        recurrent_state: Any,
        batch: EncodedBatch,
        row_indices: RowIndices,
        learn: bool,
        predictions: Predictions,
    ) -> int:
        if self._pending is not recurrent_state:
            self._flush_pending_update()
            self._pending = recurrent_state if recurrent_state.uses_td0 else None
        if learn and recurrent_state.needs_online_branch:
            recurrent_state.recompute_windows(restores_online=True)
        recurrent_state.needs_online_branch = not learn and self._rule.uses_bptt
        return recurrent_state.loop.call(batch, row_indices, learn, predictions)

    def recompute_windows(self, recurrent_state: Any) -> None:
        self._flush_pending_update()
        recurrent_state.recompute_windows()

    def export_state(self) -> LearnerState:
        """Saved Adam means are of the loss's gradient, and the kernels' are of its negative."""
        self._flush_pending_update()
        rule = self._rule
        weights = {}
        for name, layer, copy_index, positions in self._layout.iter_weights(self._network):
            values = layer.values[copy_index]
            weights[name] = WeightState(
                value=values[WEIGHTS][positions],
                average=values[AVERAGE][positions] if rule.polyak_fraction else None,
                adam_mean=-values[ADAM_MEAN][positions] if rule.uses_adam else None,
                adam_square=values[ADAM_SQUARE][positions] if rule.uses_adam else None,
                update_count=np.array(layer.update_counts[copy_index]) if rule.uses_bptt else None,
            )
        weights |= {name: WeightState(*arrays) for name, arrays in self._untrained_arrays.items()}
        return LearnerState(weights, self._schedule, self._scales, self._outages)

    def load_state(self, state: LearnerState) -> None:
        self._flush_pending_update()
        for name, layer, copy_index, positions in self._layout.iter_weights(self._network):
            values = layer.values[copy_index]
            weight = state.weights[name]
            values[WEIGHTS][positions] = weight.value
            layer.update_counts[copy_index] = weight.update_count or 0
            if self._rule.polyak_fraction:
                values[AVERAGE][positions] = weight.average_or_value
            if self._rule.uses_adam and weight.adam_mean is not None:
                values[ADAM_MEAN][positions] = -weight.adam_mean
                values[ADAM_SQUARE][positions] = weight.adam_square
        for name, arrays in self._untrained_arrays.items():
            arrays[-1][...] = state.weights[name].average_or_value
            arrays[0][...] = state.weights[name].value
        state.copy_statistics(self._schedule, self._scales, self._outages)
        update_derived_rows(self._normalizer, self._heads)

    def copy_from(self, source: KernelLearner) -> None:
        for target, values in zip(self.list_arrays(), source.list_arrays(), strict=True):
            target[...] = values

    def list_arrays(self) -> list[NDArray[Any]]:
        """Return all of its arrays, with their padding, and with no update pending."""
        self._flush_pending_update()
        untrained = map(tuple, self._untrained_arrays.values())
        return list(_iter_arrays((self._network, self._normalizer, self._schedule, *untrained)))

    def _flush_pending_update(self) -> None:
        if self._pending and self._pending.buffers.cache.d_preactivations[CURRENT].any():
            self._flush.call(self._pending.buffers.cache)


def _iter_arrays(values: tuple[Any, ...]) -> Iterator[NDArray[Any]]:
    for value in values:
        if isinstance(value, tuple):
            yield from _iter_arrays(value)
        elif isinstance(value, np.ndarray):
            yield value
