"""``--predictions FILE.csv``: computes, scores and writes the output of ``predict_table``."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from psu_agents.agent import Agent
from psu_agents.core.learner import Predictions
from psu_agents.experiments.result import Result
from psu_agents.experiments.sweeps.jobs import Job, run_job
from psu_agents.formats.files import atomic_write
from psu_agents.formats.runs import Record
from psu_agents.inputs.environments import is_unaltered
from psu_agents.table_prediction import predict_table
from ringcompass_envs import Series
from ringcompass_envs.tables import read_table


class _ReplayAgent:
    """Returns ``agent``'s recorded predictions, so that ``run`` scores them without learning."""

    def __init__(self, agent: Agent, predictions: pd.DataFrame) -> None:
        self.questions = agent.questions
        self._rows = iter(predictions.to_numpy())

    def reset(self, observation: Any) -> Predictions:
        return next(self._rows)

    def step(self, action: Any, observation: Any, **outcome: Any) -> Predictions:
        return next(self._rows)


def run_table_job(
    job: Job,
    agent: Any,
    env: Any,
    path: Path,
    *,
    progress: bool,
    callback: Callable[[], None] = lambda: None,
    every: int = 10_000,
) -> tuple[Result, Record]:
    """Like ``run_job``, but learn with ``predict_table`` and write its output to ``path``.

    Args:
        callback: called after about every ``every`` rows.
    """
    table = _read_job_table(job, agent, env)
    chunks = []
    with tqdm(total=len(table), unit=" rows", unit_scale=True, disable=not progress) as bar:
        for start, stop in pairwise(_get_chunk_boundaries(table.index, every)):
            if start:
                callback()
            chunks.append(predict_table(agent, table.iloc[start:stop]))
            bar.update(stop - start)
    predictions = pd.concat(chunks)
    with atomic_write(path) as file:
        predictions.to_csv(file)
    print(f"Wrote the predictions to {path}")
    return run_job(job, _ReplayAgent(agent, predictions), Series(table, questions=agent.questions))


def _read_job_table(job: Job, agent: Any, env: Any) -> pd.DataFrame:
    """Return the rows that the job's ``steps`` cover, with the columns in the agent's order."""
    series = env.unwrapped
    data = series.spec.kwargs.get("data")
    is_series = type(series) is Series and data is not None
    if not (is_series and is_unaltered(env, [env], job.task.questions)):
        raise ValueError(
            "--predictions FILE.csv needs Series-v0 with --env-set data=FILE, and no wrapper that "
            "changes its rows. For other environments, --predictions FILE.png draws a figure."
        )
    if not isinstance(agent, Agent):
        raise ValueError("--predictions FILE.csv needs a built-in agent or --cell, not module:Name")
    columns = (agent.column_names or series.columns) if series.has_column_names else series.columns
    return read_table(data, columns).iloc[: job.configuration["steps"] + 1]


def _get_chunk_boundaries(index: pd.Index, chunk_size: int) -> list[int]:
    """Never split between equal labels: ``predict_table`` may take the second row for a repeat."""
    rows = range(chunk_size, len(index), chunk_size)
    return [0, *(row for row in rows if index[row] != index[row - 1]), len(index)]
