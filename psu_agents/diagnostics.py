"""The errors for a step that a learner could not take."""

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.errors import DivergenceError
from psu_agents.core.learner import IDLE, EncodedBatch, Predictions
from psu_agents.predictor import Predictor


def make_divergence_error(predictor: Predictor, step: int) -> DivergenceError:
    return DivergenceError(
        f"learning diverged at step {step:,}. Make a new agent with a step_size below "
        f"{predictor.rule.step_size:g} (try a tenth of it), and check that each question's "
        "discount keeps its return finite.",
        step,
    )


def make_step_error(
    predictor: Predictor, batch: EncodedBatch, rows: NDArray[np.intp], predictions: Predictions
) -> Exception:
    """``rows`` and ``predictions`` are those of the vector step at which the learner stopped."""
    rows, predictions = rows[rows != IDLE], predictions[rows != IDLE]
    if np.isnan(predictions).any():
        return make_divergence_error(predictor, predictor.monitor.step_count + 1)
    results = [
        predictor.heads.compute_violations(batch, row, values)
        for row, values in zip(rows, predictions, strict=True)
    ]
    targets, violations = max(results, key=lambda result: result[1].max())
    index = int(violations.argmax())
    question = predictor.spec.questions[index]
    return ValueError(
        f"question {question.name!r}: its TD target came to {targets[index]:g}, outside its bounds "
        f"{question.bounds}. Bounds are those of the whole return: widen them, scale the "
        "cumulant by 1 - discount, or omit them for a linear head."
    )
