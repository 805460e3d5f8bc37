"""The learner on torch and autograd. Under TD(0), its loop is the thesis's Algorithm 1."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from psu_agents.autograd.losses import compute_td0_loss, compute_window_loss
from psu_agents.autograd.network import Network, convert_to_array
from psu_agents.autograd.optimizer import Optimizer
from psu_agents.autograd.recurrent_state import TorchRecurrentState, TorchStream
from psu_agents.autograd.window import Window
from psu_agents.core.architecture import Architecture
from psu_agents.core.branches import (
    AVERAGED,
    COLD_START,
    HAS_RESET,
    ONLINE,
    WINDOW_LENGTH,
    count_step,
    discard_window,
    get_last_branch,
    is_repeating_reset,
    open_window,
)
from psu_agents.core.heads import MAX_LOGIT
from psu_agents.core.learner import IDLE, RESET, EncodedBatch, Predictions, RowIndices
from psu_agents.core.saved_state import LearnerState
from psu_agents.core.schedule import advance_schedule, create_schedule, update_change_detector
from psu_agents.core.target_normalizer import TargetNormalizer
from psu_agents.core.update_rule import MAX_STREAMS_PER_UPDATE, UpdateRule


class _Timestep(NamedTuple):
    """A branch's next timestep, before it is appended to its window."""

    x: Tensor
    action_index: int
    state: Tensor
    logits: Tensor
    outputs: NDArray[np.float32]  # NaN where they have diverged


class _PendingStep(NamedTuple):
    """One stream's step, computed but not yet applied."""

    stream: TorchStream
    batch: EncodedBatch
    row: int
    learns: bool
    timesteps: dict[int, _Timestep]  # by branch
    predictions: Predictions  # the output buffer


class TorchLearner:
    """See ``psu_agents.core.learner.Learner``. It learns even inside a caller's ``no_grad``."""

    @torch.inference_mode(False)
    def __init__(
        self,
        architecture: Architecture,
        normalizer: TargetNormalizer,
        rule: UpdateRule,
        seed: int,
        device: str,
    ) -> None:
        _check_device(device)
        self._network = Network(architecture, normalizer.heads, seed).to(device)
        self._normalizer = normalizer
        self._rule = rule
        self._schedule = create_schedule()
        self._optimizer = Optimizer(self._network, rule)
        self._target_branch = ONLINE if rule.uses_bptt else AVERAGED

    @property
    def scales(self) -> NDArray[np.float64]:
        return self._normalizer.scales.copy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def create_streams(self, count: int, may_learn: bool) -> TorchRecurrentState:
        return TorchRecurrentState(self._optimizer.averaged_network, self._network, count)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def advance(
        self,
        recurrent_state: Any,
        batch: EncodedBatch,
        row_indices: RowIndices,
        learn: bool,
        predictions: Predictions,
    ) -> int:
        streams: list[TorchStream] = recurrent_state.streams
        if learn and self._rule.uses_bptt:
            for stream in streams:
                self._restore_online_branch(stream)
        for t, rows in enumerate(row_indices):
            steps = [
                self._compute_step(stream, batch, int(row), learn, output)
                for stream, row, output in zip(streams, rows, predictions[t], strict=True)
                if row != IDLE
            ]
            is_valid = [self._write_predictions(step) for step in steps]
            if not all(is_valid):
                return t
            for step in steps:
                self._apply_step(step)
            trained_count = sum(step.learns for step in steps)
            group_size = min(len(streams), MAX_STREAMS_PER_UPDATE)
            advance_schedule(self._schedule, trained_count / group_size)
            if any(stream.counters[WINDOW_LENGTH] > self._rule.bptt_length for stream in streams):
                self._close_windows(streams, learn)
        return len(row_indices)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def recompute_windows(self, recurrent_state: Any) -> None:
        for stream in recurrent_state.streams:
            windows = stream.windows.items()
            stream.windows = {branch: window.recompute_all() for branch, window in windows}

    def export_state(self) -> LearnerState:
        weights = self._optimizer.export_weights()
        normalizer = self._normalizer
        return LearnerState(weights, self._schedule, normalizer.scales, normalizer.outages)

    @torch.inference_mode(False)
    def load_state(self, state: LearnerState) -> None:
        self._optimizer.load_weights(state.weights)
        state.copy_statistics(self._schedule, self._normalizer.scales, self._normalizer.outages)

    def copy_from(self, source: TorchLearner) -> None:
        self.load_state(source.export_state())

    def _restore_online_branch(self, stream: TorchStream) -> None:
        """Initialize the online branch from the averaged branch, if ``stream`` was frozen."""
        if stream.counters[HAS_RESET] and not stream.counters[WINDOW_LENGTH]:
            averaged = stream.windows[AVERAGED]
            stream.counters[WINDOW_LENGTH] = 1
            stream.windows[ONLINE] = self._create_window(
                averaged.start, averaged.inputs, averaged.action_indices
            )

    def _create_window(
        self, start: Tensor, inputs: list[Tensor], action_indices: list[int]
    ) -> Window:
        memory_state = self._network.create_window_state(start)
        return Window.unroll(self._network, start, inputs, action_indices, memory_state)

    def _compute_step(
        self, stream: TorchStream, batch: EncodedBatch, row: int, learn: bool, output: Predictions
    ) -> _PendingStep:
        """Lines 7 and 8, for each branch."""
        network = self._network
        action_index = int(batch.action_indices[row])
        if learn and self._rule.uses_bptt and ONLINE not in stream.windows:
            stream.windows[ONLINE] = self._create_window(network.initial_state(), [], [])
        x = network.feedback_gain.new_tensor(batch.inputs[row, None])
        timesteps = {}
        for branch, window in stream.windows.items():
            is_first = branch == COLD_START and is_repeating_reset(stream.counters)
            inputs = (self._clear_action(x), RESET) if is_first else (x, action_index)
            state, logits = window.compute_next(*inputs)
            outputs = torch.where(logits.abs() < MAX_LOGIT, network.outputs(state), torch.nan)
            timesteps[branch] = _Timestep(*inputs, state, logits, convert_to_array(outputs[0]))
        return _PendingStep(stream, batch, row, learn and action_index != RESET, timesteps, output)

    def _predict_branch(self, step: _PendingStep, branch: int) -> Predictions:
        cumulant = step.batch.gvf_signals[step.row, 0]
        return self._normalizer.predict(cumulant, step.timesteps[branch].outputs)

    def _write_predictions(self, step: _PendingStep) -> bool:
        """Write the averaged branch's predictions. If a branch's are invalid, write those instead,
        and return False."""
        for branch in (ONLINE, AVERAGED) if ONLINE in step.timesteps else (AVERAGED,):
            step.predictions[:] = self._predict_branch(step, branch)
            if np.isnan(step.predictions).any():
                return False
            if step.learns and branch == self._target_branch:
                heads = self._normalizer.heads
                _, violations = heads.compute_violations(step.batch, step.row, step.predictions)
                if (violations > 0).any():
                    return False
        return True

    def _apply_step(self, step: _PendingStep) -> None:
        """Append the timesteps to the windows, with the TD targets of the timesteps before them."""
        stream = step.stream
        timesteps = step.timesteps
        td_targets = {}
        if step.learns:
            td_targets = self._compute_td_targets(step)
        else:
            self._normalizer.record_cumulants(step.batch, step.row, stream.history)
        for branch, timestep in timesteps.items():
            window = stream.windows[branch]
            if window.inputs:
                td_target = td_targets.get(branch, np.zeros((3, len(timestep.outputs))))
                window.td_targets.append(timestep.x.new_tensor(td_target))  # line 10
            window.append(timestep.x, timestep.action_index, timestep.state, timestep.logits)
        count_step(stream.counters, step.learns, ONLINE in timesteps)
        features = self._network.compute_features(timesteps[AVERAGED].state)
        stream.features[:] = convert_to_array(features[0])
        averaged = stream.windows[AVERAGED]
        if self._rule.uses_bptt:
            stream.windows[AVERAGED] = averaged.detach_newest()
            return
        if step.learns:
            self._optimizer.minimize_loss(compute_td0_loss(averaged), self._schedule)  # line 11
        stream.windows[AVERAGED] = averaged.recompute_newest()  # line 12

    def _compute_td_targets(self, step: _PendingStep) -> dict[int, NDArray[np.float32]]:
        """Update the scales, and return each branch's target, weight and discount.

        The predictions are written again, since the scales have changed.
        """
        normalizer = self._normalizer
        (stream, batch, row, *_) = step
        td_targets = {}
        screened = normalizer.observe_cumulants(batch, row, stream.history)
        discount = batch.gvf_signals[row, 1] * (not batch.terminated[row])
        for branch in sorted(step.timesteps, key=lambda branch: branch != self._target_branch):
            predictions = self._predict_branch(step, branch)
            if branch == AVERAGED:
                step.predictions[:] = predictions
            targets = normalizer.heads.compute_targets(batch, row, predictions, screened.cumulant)
            if branch == self._target_branch:
                screened = normalizer.observe_targets(targets, screened)
            targets = normalizer.standardize_targets(targets, screened)
            td_targets[branch] = np.array([targets, screened.weight, discount], np.float32)
            if self._rule.uses_bptt and branch != COLD_START:
                target, weight, _ = td_targets[branch]
                outputs = self._network.outputs(stream.windows[branch].states[-1])
                stream.losses[branch] += (
                    weight * (target - convert_to_array(outputs[0])) ** 2
                ).sum()
        if is_repeating_reset(stream.counters):
            td_targets[COLD_START] = td_targets[ONLINE]
        return td_targets

    def _close_windows(self, streams: list[TorchStream], learn: bool) -> None:
        for start in range(0, len(streams) if learn else 0, MAX_STREAMS_PER_UPDATE):
            self._update_weights(
                streams[start : start + MAX_STREAMS_PER_UPDATE], is_stale=start > 0
            )
        for stream in streams:
            stream.losses[:] = 0
            if learn and stream.counters[WINDOW_LENGTH]:
                self._open_windows(stream)
            else:
                discard_window(stream.counters)
                stream.windows = {AVERAGED: stream.windows[AVERAGED]}

    def _update_weights(self, group: list[TorchStream], is_stale: bool) -> None:
        """Take one step on the mean loss of ``group``, which is stale after another's step."""
        rule = self._rule
        losses = []
        loss_weights = self._network.feedback_gain.new_tensor(self._normalizer.loss_weights)
        for stream in group:
            for branch in range(ONLINE, get_last_branch(stream.counters) + 1):
                if is_stale:
                    stream.windows[branch] = stream.windows[branch].recompute_all()
                if stream.counters[WINDOW_LENGTH] > 1:
                    weight = rule.cold_start_weight if branch == COLD_START else 1
                    loss = compute_window_loss(stream.windows[branch], rule, loss_weights)
                    losses.append(weight / len(group) * loss)
        if losses:
            mean_losses = np.mean([stream.losses for stream in group], axis=0)
            update_change_detector(rule, self._schedule, *mean_losses)
            self._optimizer.minimize_loss(torch.stack(losses).sum(), self._schedule)

    def _open_windows(self, stream: TorchStream) -> None:
        """Keep each branch's newest timestep, and begin a cold start if one is due."""
        begins_cold_start = open_window(stream.counters, self._rule)
        last_branch = ONLINE if begins_cold_start else get_last_branch(stream.counters)
        old = stream.windows
        new = {branch: old[branch].recompute_newest() for branch in range(ONLINE, last_branch + 1)}
        stream.windows = {AVERAGED: old[AVERAGED].recompute_newest(new[ONLINE].memory_state)} | new
        if begins_cold_start:
            start = self._network.initial_state()
            x = self._clear_action(new[ONLINE].inputs[0])
            stream.windows[COLD_START] = self._create_window(start, [x], [RESET])

    def _clear_action(self, x: Tensor) -> Tensor:
        cleared = x.clone()
        cleared[:, : self._rule.action_size] = 0
        return cleared


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f"torch cannot use the device {device!r} on this machine ({str(error).splitlines()[0]})"
            '. That needs a GPU and a build of torch for it; omit device=, or pass "cpu".'
        ) from None
