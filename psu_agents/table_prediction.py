"""``predict_table``: an agent's predictions for each row of a table."""

import warnings
from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.agent import Agent
from psu_agents.inputs.columns import find_column_indices, get_timestamp, is_default_labels
from psu_agents.inputs.encoder import RowError
from psu_agents.inputs.rows import Raw
from psu_agents.streams import Stream
from ringcompass_envs.tables import read_table


def predict_table(agent: Agent, table: Any) -> pd.DataFrame:
    """Return a DataFrame with the index of ``table`` and a column of predictions per question.

    Row t is computed after row t of ``table`` and before row t + 1. The agent learns unless it is
    frozen. The table continues the agent's history, from an earlier call or from ``run``, unless
    its index shows that it starts before the last row that the agent took: then it begins a new
    episode. An invalid table raises ``ValueError`` before the agent changes.

    Args:
        agent: made for a ``Series``.
        table: a DataFrame, an array or the path of a CSV file, as for ``Series``. Columns are
            matched by name, and extra ones are ignored. Without names they match by position.

    >>> import gymnasium as gym
    >>> from psu_agents import make_agent
    >>> table = pd.DataFrame({"level": [1.0, 2.0, 3.0]})
    >>> predictions = predict_table(make_agent(gym.make("Series-v0", data=table)), table)
    >>> len(predictions), list(predictions)
    (3, ['level@0', 'level@0.5', 'level@0.9'])
    """
    frame = _read_columns(agent, table)
    values = frame.to_numpy()
    stream = agent.own_stream
    encoder = agent.predictor.encoder
    predictions = np.empty((len(values), len(agent.questions)))
    batch = encoder.create_batch(min(stream.max_batch_rows, len(values)))
    with stream.lock:
        first_time = get_timestamp(frame.index, 0)
        last_time = agent.last_timestamp
        is_earlier = is_same_time = False
        if first_time is not None and last_time is not None:
            is_earlier = bool(first_time < last_time)
            is_same_time = first_time == last_time
        previous: Any = None if is_earlier else stream.get_resumable_observation()
        start = 0
        if is_same_time and np.array_equal(values[0], previous):
            # table.loc[:t] and table.loc[t:] share row t.
            predictions[0] = stream.last_predictions[0]
            start = 1
        for rows in _split_rows(stream, start, len(values)):
            try:
                encoder.check_rows(
                    _build_raw_rows(stream, values, rows, previous), batch, agent.learning
                )
            except RowError as error:
                label = frame.index[rows.start + error.row]
                raise ValueError(f"row {label} of the table: {error}") from None
        if is_earlier and agent.learning:
            warnings.warn(
                f"the table starts at {first_time}, before the agent's last row at {last_time}, so "
                "it begins a new episode. Predictions for rows that the agent has already learned "
                "from are in-sample. For forecasts, pass only later rows or use a new agent.",
                stacklevel=2,
            )
        for rows in _split_rows(stream, start, len(values)):
            raw = _build_raw_rows(stream, values, rows, previous)
            row_indices = np.arange(len(raw), dtype=np.intp)[:, None]
            predictions[rows] = stream.process_batch(raw, batch, row_indices)[:, 0]
            agent.last_timestamp = get_timestamp(frame.index, rows.stop - 1)
    return pd.DataFrame(predictions, frame.index, list(agent.questions.names), copy=False)


def _read_columns(agent: Agent, table: Any) -> pd.DataFrame:
    """Return the validated table, with the agent's columns in the agent's order."""
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must come from make_agent or load_agent, not be {agent!r:.80}")
    space = agent.observation_space
    names = agent.column_names
    is_row = isinstance(space, spaces.Box) and len(space.shape) == 1
    if not is_row or agent.action_space != spaces.Discrete(1):
        raise ValueError(
            f"the agent was made for {space} and {agent.action_space}, but a table has rows of "
            'numbers and one action. Use make_agent(gym.make("Series-v0", data=table)), or '
            "agent.learn for logged transitions."
        )
    if names and not isinstance(table, str | PathLike):
        labels = pd.DataFrame(table, copy=False).columns
        if is_default_labels(labels):
            names = None
        else:
            find_column_indices(names, list(map(str, labels.tolist())))  # names all missing ones
    frame = read_table(table, names, min_rows=1)
    if frame.shape[1:] != space.shape:
        raise ValueError(
            f"the table has the shape {frame.shape}, but the agent takes rows of shape "
            f"{space.shape}. Pass one row per step, with the columns that the agent was made for."
        )
    return frame


def _split_rows(stream: Stream, start: int, stop: int) -> Iterator[slice]:
    for first in range(start, stop, stream.max_batch_rows):
        yield slice(first, min(first + stream.max_batch_rows, stop))


def _build_raw_rows(stream: Stream, values: NDArray[np.float64], rows: slice, previous: Any) -> Raw:
    """Return the raw rows for ``values[rows]``.

    ``previous`` is the observation before ``values[0]``, or None if that row begins an episode.
    """
    encoder = stream.predictor.encoder
    layout = stream.rows
    raw = layout.create_rows(rows.stop - rows.start)
    layout.write_outcomes(raw, values[rows], (0.0, False, False, 1.0))
    preceding = values[rows.start - 1] if rows.start else previous
    if preceding is None:
        preceding = values[0]
        layout.write_reset(raw[0], preceding)
    if encoder.evaluator.functions:
        encoder.call_functions(raw, np.vstack([preceding, values[rows][:-1]]))
    return raw
