"""The runs of a sweep as pandas tables."""

from __future__ import annotations

import copy
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psu_agents.config.networks import CUSTOM_CELL_NETWORKS, normalize_name, resolve_network_name
from psu_agents.experiments.result import Curve
from psu_agents.experiments.sweeps.imports import format_reference
from psu_agents.experiments.sweeps.ranking import Ranking, format_ranking
from psu_agents.formats.runs import ALL_QUESTIONS, Json, Record, Store
from ringcompass_envs.arguments import suggest_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEASURES = ["speed", "accuracy", "auc"]
_OUTCOME_COLUMNS = ["status", *_MEASURES, "oracle", "weight_count", "seconds", "error"]
_TASK_COLUMNS = ("env", "max_episode_steps", "questions", "steps", "policy", "code")
RESERVED_COLUMNS = {
    *_OUTCOME_COLUMNS,
    *_TASK_COLUMNS,
    "agent",
    "name",
    "groups",
    "agent_code",
    "runs",
}


def load_results(folder: str | PathLike[str]) -> SweepResults:
    """Load every run that is stored in the directory ``folder``."""
    store = Store(folder)
    if not (records := store.read_all()):
        raise FileNotFoundError(f"{folder} contains no runs; pass the folder= of run_sweep")
    return SweepResults(records, store)


class SweepResults:
    """The runs that ``run_sweep`` and ``load_results`` return.

    Attributes:
        table: one row per run: its task, agent, settings and seed, and its outcome.
    """

    def __init__(self, records: dict[str, Record], store: Store | None) -> None:
        self._records = records
        self._store = store
        table = pd.DataFrame(
            [_build_row(record) for record in records.values()], index=list(records)
        )
        self._setting_columns = [name for name in table if name not in (*_OUTCOME_COLUMNS, "seed")]
        self._task_columns = [
            name
            for name in self._setting_columns
            if name in _TASK_COLUMNS or name.startswith("env_")
        ]
        self.table = table.reindex(columns=[*self._setting_columns, "seed", *_OUTCOME_COLUMNS])

    def select(self, rows: Any = None, **values: Any) -> SweepResults:
        """Return the runs in the mask ``rows`` over ``table`` whose columns have ``values``."""
        table = self.table if rows is None else self.table[rows]
        for name, requested in values.items():
            if name not in table:
                raise ValueError(f"the table has no column {name!r}. {suggest_names(name, table)}")
            accepted_values = list(np.atleast_1d(requested))
            if name == "agent":
                agents = set(self.table["agent"])
                accepted_values = [_resolve_agent_name(agent, agents) for agent in accepted_values]
            table = table[table[name].isin(accepted_values)]
        selection = copy.copy(self)
        selection.table = table
        return selection

    def groups(self) -> Any:
        """Return ``table`` grouped by every setting except the seed."""
        return self.table.groupby(self._setting_columns, dropna=False, sort=False)

    def ranking(self, by: str = "auc") -> pd.DataFrame:
        """Each setting's mean and standard error (§3.3) over its seeds, best first in each task.

        A run that diverged or failed has an infinite error. ``setting`` is the number that
        ``groups().ngroup()`` gives the setting's runs.
        """
        setting = self.groups().ngroup().rename("setting")
        status = self.table["status"]
        measures = self.table[_MEASURES].astype(float).groupby(setting)
        counts = {
            "runs": status.notna(),
            "diverged": status == "diverged",
            "failed": status == "failed",
        }
        run_counts = pd.DataFrame(counts).groupby(setting).sum()
        unfinished_count = run_counts["diverged"] + run_counts["failed"]
        means = measures.mean()
        standard_errors = measures.sem().add_suffix("_se")
        means.loc[unfinished_count > 0] = np.inf
        standard_errors.loc[unfinished_count > 0] = np.nan
        descriptions = self.table[[*self._setting_columns, "weight_count"]].groupby(setting).first()
        ranking = pd.concat([descriptions, run_counts, means, standard_errors], axis=1)
        task = ranking.groupby(self._task_columns, dropna=False, sort=False).ngroup()
        order = np.lexsort([unfinished_count / run_counts["runs"], ranking[by], task])
        ranked = Ranking(ranking.iloc[order])
        ranked.text = partial(format_ranking, self, by)
        return ranked

    def best(self, by: str = "auc") -> SweepResults:
        """The runs of each agent's best setting in each task."""
        best_settings = self.ranking(by).drop_duplicates([*self._task_columns, "agent"]).index
        return self.select(self.groups().ngroup().isin(best_settings))

    def curves(self, group: str = ALL_QUESTIONS) -> Curve:
        """The learning curves of the finished runs, as ``[runs, points]``."""
        keys = self.table.index[self.table["status"] == "done"]
        return np.array([self._load_curves(key)[group] for key in keys])

    def plot_curves(self) -> Figure:
        """A panel for each task, with each setting's mean curve and its standard error."""
        from psu_agents.plots import create_curves_figure

        return create_curves_figure(self)

    def plot_sensitivity(self, setting: str = "step_size", measure: str = "auc") -> Figure:
        """A panel for each task, with each agent at its best for each value of a setting."""
        from psu_agents.plots import create_sensitivity_figure

        return create_sensitivity_figure(self, setting, measure)

    def varying(self) -> list[str]:
        """The settings in which the runs of some agent on some task differ."""
        counts = self.table.groupby([*self._task_columns, "agent"], dropna=False)[
            self._setting_columns
        ].nunique()
        return [name for name in self._setting_columns if counts[name].max() > 1]

    def tasks(self) -> dict[str, SweepResults]:
        """The runs on each task, under a title that distinguishes it."""
        return self._split_runs(self._task_columns, label_column="env")

    def settings(self) -> dict[str, SweepResults]:
        """The runs of each setting, under a label that distinguishes it."""
        return self._split_runs(self._setting_columns, label_column="agent")

    def _split_runs(self, columns: list[str], label_column: str) -> dict[str, SweepResults]:
        """Split by ``columns``. Labels have ``label_column`` and the columns that vary in it."""
        varies = self.table.groupby(label_column)[columns].nunique(dropna=False) > 1
        other_columns = [name for name in columns if name != "code"]  # it varies with them
        varies["code"] = self.table.groupby(other_columns, dropna=False)["code"].nunique().max() > 1
        group_indices = self.table.groupby(columns, dropna=False, sort=False).ngroup()
        parts = {}
        for value in group_indices.unique():
            part = self.select(group_indices == value)
            row = part.table.iloc[0].dropna()
            label_parts = [
                f"{name}={_format_value(row[name])}"
                for name in columns
                if name in row and varies.loc[row[label_column], name]
            ]
            parts[", ".join([row[label_column], *label_parts])] = part
        return parts

    def _load_curves(self, key: str) -> dict[str, Curve]:
        curves = self._records[key].curves
        return self._store.read_curves(key) if curves is None and self._store else curves or {}


def _resolve_agent_name(agent: Any, known_names: set[str]) -> str:
    if callable(agent):
        return format_reference(agent)
    if agent in known_names or ":" in agent:
        return agent
    return resolve_network_name(
        agent, has_custom_cell=normalize_name(agent) in CUSTOM_CELL_NETWORKS
    )


def _build_row(record: Record) -> Json:
    configuration = record.configuration
    settings = dict(configuration["agent"])
    row = {name: configuration[name] for name in _TASK_COLUMNS}
    row |= {f"env_{name}": value for name, value in configuration["env_settings"].items()}
    row |= {"agent": settings.pop("name"), **settings, "groups": " ".join(configuration["groups"])}
    flat = {name: str(v) if isinstance(v, list | dict) else v for name, v in row.items()}
    return flat | record.outcome


def _format_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
