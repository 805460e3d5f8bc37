"""A time series, given as a table, as a Gymnasium environment."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_number
from ringcompass_envs.canvas import STRIP_CHART_STEPS, draw_strip_chart
from ringcompass_envs.env import Info, check_render_mode, parse_action
from ringcompass_envs.questions import DEFAULT_DISCOUNTS, Question, Questions
from ringcompass_envs.signals import Observation
from ringcompass_envs.tables import convert_to_list, has_generated_names, read_table

type Row = NDArray[np.float64]


class Series(gym.Env[Row, Any]):
    """Observes one row per step. It has one action, reward 0, and truncates at the last row.

    Args:
        data: a DataFrame, a pandas Series, an array, or the path of a CSV file with a header.
        columns: the names of the columns to observe; by default all but the index.
        discounts: each column gets one question per discount, named ``column@discount``.
        questions: replaces those default questions.

    Attributes:
        columns: the column names, in the order of the observation.
        index: the pandas index, with one label per row, in forward time order.
        has_column_names: False if ``columns`` are generated names such as ``observation[0]``.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        data: Any = None,
        columns: str | Iterable[Any] | None = None,
        discounts: float | Iterable[float] = DEFAULT_DISCOUNTS,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
    ) -> None:
        table = read_table(data, columns)
        self.columns: tuple[str, ...] = tuple(table.columns)
        self.index = table.index
        self.has_column_names = not has_generated_names(table)
        self.render_mode = check_render_mode(render_mode, self.metadata["render_modes"])
        self.metadata = {**self.metadata, "full_run": len(table) - 1}
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.columns),), np.float64)
        self.action_space = gym.spaces.Discrete(1)
        if questions is None:
            questions = self._build_default_questions(discounts)
        self._questions = Questions(questions)
        self._rows = np.ascontiguousarray(table.to_numpy())
        self._row_index: int | None = None

    @property
    def questions(self) -> Questions:
        return self._questions

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Row, Info]:
        super().reset(seed=seed)
        self._row_index = 0
        return self._rows[0].copy(), {}

    def step(self, action: Any) -> tuple[Row, float, bool, bool, Info]:
        last_row_index = len(self._rows) - 1
        if self._row_index is None or self._row_index == last_row_index:
            raise ResetNeeded("call reset before the first step, and after the table's last row")
        parse_action(action, 1)
        self._row_index += 1
        truncated = self._row_index == last_row_index
        return self._rows[self._row_index].copy(), 0.0, False, truncated, {}

    def render(self) -> Any:
        if not self.render_mode:
            return None
        recent_rows = self._rows[: (self._row_index or 0) + 1][-STRIP_CHART_STEPS:]
        ranges = np.ptp(recent_rows, axis=0)
        offsets = recent_rows - recent_rows.min(axis=0)
        return draw_strip_chart(offsets / np.where(ranges > 0, ranges, 1))

    def _build_default_questions(self, discounts: Any) -> Iterable[Question]:
        for value in convert_to_list(discounts):
            if (discount := parse_number("each discount", value, 0, 1)) == 1:
                raise ValueError("each discount must be below 1, or the return diverges")
            for column_index, name in enumerate(self.columns):
                yield Question(f"{name}@{discount:g}", Observation(column_index), discount)
