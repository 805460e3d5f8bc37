"""The ranking table and its text format."""

import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd

_LINE_WIDTH = 80
_HEADINGS = {"speed": "early error", "accuracy": "final error", "auc": "mean error"}


class Ranking(pd.DataFrame):
    """A DataFrame that prints in 80 columns, with only the settings that vary.

    Tables derived from it are plain DataFrames, and ``to_string()`` shows all columns.
    """

    _metadata = ["text"]  # noqa: RUF012

    def __repr__(self) -> str:
        return self.text() if hasattr(self, "text") else super().__repr__()


def format_ranking(results: Any, by: str) -> str:
    """Return a table for each task of the ``SweepResults``, sorted by the measure ``by``."""
    tables = ["\n".join(_format_task(title, task, by)) for title, task in results.tasks().items()]
    footnote = (
        "Lower is better. Errors are means over the start of a run, over its last tenth, and over "
        "all of it; ± is a standard error."
    )
    return "\n\n".join([*tables, textwrap.fill(footnote, _LINE_WIDTH)])


def _format_task(title: str, results: Any, by: str) -> Iterator[str]:
    has_oracle = results.table["oracle"].any()
    steps = results.table["steps"].iloc[0]
    unit = "RMSE against the exact answers" if has_oracle else "error over the best constant's"
    yield textwrap.fill(f"{title}, {steps:,} steps: {unit}", _LINE_WIDTH)
    labels = list(results.settings())
    rows = [["agent", "runs", *_HEADINGS.values()]]
    for setting_index, row in results.ranking(by).iterrows():
        notes = [f" ({row[status]} {status})" for status in ("diverged", "failed") if row[status]]
        errors = [_format_mean(row[measure], row[f"{measure}_se"]) for measure in _HEADINGS]
        rows.append([labels[setting_index] + "".join(notes), str(row["runs"]), *errors])
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    label_width = min(label_width, _LINE_WIDTH - sum(widths) - 2 * len(widths))
    for label, *cells in rows:
        label_lines = textwrap.wrap(label, _LINE_WIDTH)
        last_line = label_lines.pop() if len(label_lines[-1]) <= label_width else ""
        yield from label_lines
        yield "  ".join([last_line.ljust(label_width), *map(str.rjust, cells, widths, strict=True)])


def _format_mean(mean: float, standard_error: float) -> str:
    """Omit a ``standard_error`` of NaN, which a single run has."""
    return f"{mean:.3g} ± {standard_error:.1g}" if standard_error >= 0 else f"{mean:.3g}"
