"""Each claim of the thesis as a ratio of means, with a 95% interval over paired seeds."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student_t

from benchmarks.thesis.settings import CELLS

type Row = dict[str, Any]

EQUIVALENCE_BOUNDS = (0.8, 1.25)
"""Two sensitivities are equivalent if the whole interval of their ratio is within these."""

CPSR_COMPONENT = "best component"
"""The label of CPSR with only its predictive or only its recurrent units."""


def label_rows(scenario: str, settings: str, rows: Iterable[Row]) -> list[Row]:
    return [{"scenario": scenario, "settings": settings, **row} for row in rows]


def _estimate_ratio(claim: str, values: pd.DataFrame, numerator: str, denominator: str) -> Row:
    """Return two columns' ratio of means, with a t interval on its log by the delta method."""
    x = values[numerator].to_numpy(float)
    y = values[denominator].to_numpy(float)
    ratio = x.mean() / y.mean()
    log_ratio_se = (x / x.mean() - y / y.mean()).std(ddof=1) / len(x) ** 0.5
    margin = np.exp(student_t.ppf(0.975, len(x) - 1) * log_ratio_se)
    return {
        "claim": claim,
        "comparison": f"{numerator} / {denominator}",
        "seeds": len(x),
        "ratio": ratio,
        "low": ratio / margin,
        "high": ratio * margin,
    }


def _check_lower(claim: str, values: pd.DataFrame, lower: str, higher: str) -> Row:
    row = _estimate_ratio(claim, values, lower, higher)
    reason = "reversed" if row["low"] > 1 else "no clear difference"
    return row | {"verdict": "reproduced" if row["high"] < 1 else f"not reproduced ({reason})"}


def check_rankings(scenario: str, aucs: pd.DataFrame) -> Iterator[Row]:
    """Check which learners beat which. ``aucs`` has a column per learner and a row per seed."""
    if scenario in ("R6", "C5"):
        claim = "the predictive network beats the simple RNN"
        yield _check_lower(claim, aucs, "predictive", "srnn")
    else:
        claim = "the simple RNN beats the predictive network"
        yield _check_lower(claim, aucs, "srnn", "predictive")
    for cell in CELLS:
        yield _check_lower("PSU improves each cell", aucs, f"psu-{cell}", cell)
    for cell in CELLS:
        yield _check_lower("PSU beats the predictive network", aucs, f"psu-{cell}", "predictive")
    if "cpsr" in aucs:
        claim = "CPSR is no better than its best component"
        row = _estimate_ratio(claim, aucs, "cpsr", CPSR_COMPONENT)
        verdict = "not reproduced (it is better)" if row["high"] < 1 else "reproduced"
        yield row | {"verdict": verdict}


def check_clusters(counts: pd.DataFrame) -> Row:
    return _check_lower("predictive states form fewer clusters", counts, "predictive", "srnn")


def check_sensitivities(runs: pd.DataFrame) -> Iterator[Row]:
    """Compare the std of the log AUC over step sizes 0.01 to 10, averaged over hidden sizes."""
    runs = runs[runs["step_size"].between(0.01, 10) & (runs["hidden_size"] > 0)]
    log_aucs = np.log(runs["auc"].astype(float).fillna(1))  # a diverged run gets the maximum error
    stds = log_aucs.groupby([runs["seed"], runs["agent"], runs["hidden_size"]]).std()
    sensitivities = stds.groupby(["seed", "agent"]).mean().unstack()
    claim = "PSU leaves the sensitivity to step size unchanged"
    for cell in CELLS:
        row = _estimate_ratio(claim, sensitivities, f"psu-{cell}", cell)
        is_equivalent = EQUIVALENCE_BOUNDS[0] < row["low"] and row["high"] < EQUIVALENCE_BOUNDS[1]
        reason = "changed" if row["low"] > 1 or row["high"] < 1 else "interval too wide"
        yield row | {"verdict": "reproduced" if is_equivalent else f"not reproduced ({reason})"}
