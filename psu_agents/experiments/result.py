"""The metrics of one run."""

from dataclasses import dataclass, field
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

STEPS_PER_BIN = 1000
"""The number of steps that each point of a learning curve averages (thesis §3.4)."""

EXCERPT_STEPS = 400

type Curve = NDArray[np.float64]

UNSCORED_MESSAGE = (
    "nothing could be scored in the last fifth of the run, so the scores are NaN. A question needs "
    "returns that vary, that are complete before a time limit or the end of the run, and on which "
    "its action or policy was followed. Run longer, raise max_episode_steps, or lower discounts."
)


def compute_overall_ratio(
    errors: NDArray[np.float64], constant_errors: NDArray[np.float64]
) -> float:
    """Combine the ratios r = errors / constant_errors of all questions whose returns vary.

    The result is m / (1 - m), where m is the mean of r / (1 + r). Each term is at most 1, so a
    question whose returns hardly vary cannot dominate.

    >>> round(compute_overall_ratio(np.array([1.0, 3.0]), np.array([2.0, 6.0])), 9)
    0.5
    """
    varies = constant_errors > 0
    if not varies.any():
        return float("nan")
    complement = np.mean(constant_errors[varies] / (errors + constant_errors)[varies])
    return float((1 - complement) / complement) if complement else float("inf")


class PredictionSample(NamedTuple):
    """The last steps of one stream. Values are ``[step, question]``."""

    names: tuple[str, ...]
    steps: NDArray[np.int64]  # counted from 1, over all sub-environments
    predictions: Curve
    true_values: Curve  # the oracle's, or else the empirical returns, which are NaN if unscored


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of ``run``. It has either the oracle's errors or those against the returns.

    Attributes:
        config: the agent's settings, if it has any.
        errors: the mean RMSE against the oracle in each 1,000 steps.
        group_errors: the same for each group of questions in ``groups``.
        return_errors: for each question, the RMSE against the empirical returns in the last fifth
            of the run; NaN if too few are complete.
        constant_errors: the same for the best constant prediction.
        persistence_errors: the same for predicting that the last step's cumulant and discount
            repeat for ever.
        return_curve: after each hundredth of the run, ``compute_overall_ratio`` of the last fifth
            so far. Its last point summarizes ``table()``.
        early: the fraction of the run over which ``speed`` is measured.
        excerpt: the last predictions and their targets, which ``plot_predictions`` draws.
    """

    steps: int
    seed: int
    seconds: float
    config: dict[str, Any] | None = None
    errors: Curve | None = field(default=None, repr=False)
    group_errors: dict[str, Curve] = field(default_factory=dict, repr=False)
    return_errors: dict[str, float] | None = field(default=None, repr=False)
    constant_errors: dict[str, float] | None = field(default=None, repr=False)
    return_curve: Curve | None = field(default=None, repr=False)
    early: float = 0.1
    excerpt: PredictionSample | None = field(default=None, repr=False)
    persistence_errors: dict[str, float] | None = field(default=None, repr=False)

    @property
    def auc(self) -> float | None:
        """The area under the curve of ``errors``: their mean."""
        return None if self.errors is None else _compute_nanmean(self.errors)

    @property
    def curve(self) -> Curve:
        """The learning curve: ``errors``, or without an oracle ``return_curve``."""
        curve = self.return_curve if self.errors is None else self.errors
        assert curve is not None
        return curve

    @property
    def speed(self) -> float:
        """The early error: the mean of the first ``early`` of the curve (thesis §3.6)."""
        return _compute_nanmean(self.curve[: ceil(round(self.early * len(self.curve), 6))])

    @property
    def accuracy(self) -> float:
        """The final error: the mean of the last tenth of the curve (thesis §3.6)."""
        return _compute_nanmean(self.curve[-ceil(len(self.curve) / 10) :])

    def summary(self) -> dict[str, float]:
        """Return the early error, the final error and the mean of ``curve``."""
        return {"speed": self.speed, "accuracy": self.accuracy, "auc": _compute_nanmean(self.curve)}

    def table(self) -> Any:
        """Return a DataFrame of each question's RMSE against the returns, without an oracle.

        Its columns are the agent's ``error``, the best ``constant``'s, the ``ratio`` of the two,
        and the error of ``persistence``.
        """
        import pandas as pd

        if self.return_errors is None:
            raise ValueError("this run was scored by the oracle: see errors and group_errors")
        table = pd.DataFrame({"error": self.return_errors, "constant": self.constant_errors})
        return table.assign(
            ratio=table["error"] / table["constant"].where(table["constant"] > 0),
            persistence=pd.Series(self.persistence_errors, dtype=float),
        )


def _compute_nanmean(curve: Curve) -> float:
    scored = curve[~np.isnan(curve)]
    return float(scored.mean()) if len(scored) else float("nan")
