"""The type of each question's head: a sigmoid within bounds, or linear with running scales."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.elementwise import sqrt, where
from psu_agents.core.learner import EncodedBatch
from psu_agents.core.scales import MAX_RETURN, MIN_RETURN, OFFSET, SCALE_ROWS, VARIANCE
from ringcompass_envs import Observation, Question, Questions
from ringcompass_envs.questions import compute_td_target
from ringcompass_envs.signals import convert_to_sum

type Floats = NDArray[np.float64]
type Flags = NDArray[np.bool_]

MAX_LOGIT = 1e4
"""A larger output, before any sigmoid, means that learning has diverged."""


class Heads(NamedTuple):
    """One entry per question. A sigmoid head predicts ``low + width * output``."""

    is_linear: Flags
    is_observed: Flags  # whether the cumulant depends on the observation alone
    is_autoregressive: Flags  # whether the baseline follows the latest cumulant
    low: Floats
    width: Floats
    min_target: Floats
    max_target: Floats
    feedback_gain: NDArray[np.float32]
    then_indices: NDArray[np.intp]  # -1 for a question without a ``then``

    @classmethod
    def from_questions(cls, questions: Questions, autoregressive: bool) -> Heads:
        is_linear = np.array([question.bounds is None for question in questions])
        is_observed = np.array([_is_observed(question) for question in questions])
        is_plain_sum = np.array([_is_plain_sum(question) for question in questions])
        low, high = np.array([question.bounds or (0.0, 0.0) for question in questions]).T.copy()
        tolerance = np.where(is_linear, np.inf, 1e-5 * (high - low))  # for float32 observations
        return cls(
            is_linear,
            is_observed,
            is_autoregressive=is_linear & is_observed & is_plain_sum & autoregressive,
            low=low,
            width=high - low,
            min_target=low - tolerance,
            max_target=high + tolerance,
            feedback_gain=np.where(is_linear, len(questions) ** -0.5, 1).astype(np.float32),
            then_indices=np.array(questions.parents, np.intp),
        )

    def create_scales(self) -> Floats:
        """Return the initial table of ``core.scales``."""
        scales = np.zeros((SCALE_ROWS, len(self.low)))
        scales[[OFFSET, MIN_RETURN, MAX_RETURN]] = self.low, self.low, self.low + self.width
        return scales

    def compute_std(self, scales: Floats) -> Floats:
        """Return the factor of each output."""
        return where(self.is_linear, sqrt(scales[VARIANCE]), self.width)

    def gather_then(self, values: Floats) -> Floats:
        """Return each question's ``then``'s entry of the last axis, or 0."""
        return np.where(self.then_indices < 0, 0, values[..., self.then_indices])

    def compute_targets(
        self, batch: EncodedBatch, row: int, predictions: Floats, cumulant: Floats
    ) -> Floats:
        """Return the TD targets, from the ``predictions`` after the step."""
        next_values = predictions * (not batch.terminated[row])
        discount = batch.gvf_signals[row, 1]
        return compute_td_target(cumulant, discount, next_values, self.gather_then(next_values))

    def compute_violations(
        self, batch: EncodedBatch, row: int, predictions: Floats
    ) -> tuple[Floats, Floats]:
        """Return the TD targets, and how far each one with a weight lies outside its bounds."""
        cumulant, _, weight = batch.gvf_signals[row]
        targets = self.compute_targets(batch, row, predictions, cumulant)
        violations = np.maximum(self.min_target - targets, targets - self.max_target)
        return targets, np.where(weight > 0, violations, -np.inf)


def compute_initial_logits(questions: Questions) -> NDArray[np.float32]:
    """Return what to add to the heads' biases, so that each starts at its question's ``guess``."""
    logits = np.zeros(len(questions), np.float32)
    for index, question in enumerate(questions):
        if question.guess is not None and question.bounds is not None:
            low, high = question.bounds
            logits[index] = np.log((question.guess - low) / (high - question.guess))
    return logits


def _is_observed(question: Question) -> bool:
    """The reward is no input of a predictor, and a frozen one calls no user's function."""
    terms = () if callable(question.cumulant) else convert_to_sum(question.cumulant).terms
    return bool(terms) and all(isinstance(signal, Observation) for signal, _ in terms)


def _is_plain_sum(question: Question) -> bool:
    return question.then is None and isinstance(question.discount, float) and question.discount < 1
