"""Converts raw rows to the validated, encoded batches that learners take."""

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.core.learner import EncodedBatch
from psu_agents.core.moments import MOMENT_ROWS, Moments
from psu_agents.core.outages import OUTAGE_ROWS
from psu_agents.core.saved_state import State
from psu_agents.inputs.rows import Raw, RowLayout
from psu_agents.inputs.spaces import MAX_MAGNITUDE, Columns, Encoding
from psu_agents.kernels import encoder as kernel
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.simd.lanes import allocate_aligned, round_up
from psu_agents.normalization import DEFAULT_NORMALIZATION, NormalizationScheme
from ringcompass_envs import Questions
from ringcompass_envs.terms import DISCOUNT, GVFEvaluator

MOMENTS_KEY = "scales/inputs"
OUTAGES_KEY = "outages/inputs"

_REWARD_SPACE = spaces.Box(-np.inf, np.inf, (), np.float64)


class RowError(ValueError):
    """An invalid raw row. The caller that made the rows knows which step or stream it is."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Encoder:
    """Validates and encodes steps, and keeps the running moments of the inputs.

    Args:
        behaviour: the probability of each action, if known.
        is_action_an_input: false where the action selects the network's weights instead.

    Attributes:
        moments: the fields of ``Moments``, for each raw column of the action and the observation.
        saved_arrays: its state, under the keys of the file format.
    """

    def __init__(
        self,
        questions: Questions,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        behaviour: list[float] | None = None,
        is_action_an_input: bool = True,
        normalization: NormalizationScheme = DEFAULT_NORMALIZATION,
    ) -> None:
        self.evaluator = GVFEvaluator(questions, observation_space, action_space)
        self.rows = rows = RowLayout(observation_space, action_space, self.evaluator)
        self.action_size = rows.actions.entry_count * is_action_an_input
        self.input_size = self.action_size + rows.observations.entry_count

        encodings = rows.actions, rows.observations, Encoding(_REWARD_SPACE, "reward")
        columns = Columns.concatenate([encoding.columns for encoding in encodings])
        sizes = np.maximum(columns.category_counts, 1)
        column_count = rows.observed.stop
        is_unit = columns.is_unit_box & normalization.standardizes_unit_box
        scaling = np.select(
            [columns.is_continuous, is_unit], [kernel.ALWAYS, kernel.ONCE_FRACTIONAL]
        )
        limits = allocate_aligned(3, round_up(column_count + 1), dtype=np.float64)
        limits[:2, : column_count + 1] = columns.low, columns.high
        limits[2, :column_count] = self._scaling = scaling[:column_count]
        statistics, checkpoint = allocate_aligned(
            2, OUTAGE_ROWS + 2 * MOMENT_ROWS, round_up(column_count), dtype=np.float64
        )
        first_features = sizes.cumsum() - sizes
        self._tables = kernel.EncoderTables(
            columns=np.array(
                [columns.category_counts, first_features, columns.is_integer], np.intp
            ),
            limits=limits,
            standardizer=normalization.standardizer_type(statistics),
            checkpoint=checkpoint,
            links=self.evaluator.links,
            off_policy_questions=np.flatnonzero([q.policy is not None for q in questions]),
            behaviour=np.array(
                behaviour or [kernel.UNKNOWN_PROBABILITY] * rows.actions.entry_count
            ),
            action_width=rows.actions.width,
            has_discrete_actions=isinstance(self.evaluator.action_space, spaces.Discrete),
            first_input=int(rows.actions.entry_count - self.action_size),
        )
        self.moments: NDArray[np.float64] = statistics[:MOMENT_ROWS, :column_count]
        outages = statistics[MOMENT_ROWS:, :column_count]
        self.saved_arrays: State = {MOMENTS_KEY: self.moments, OUTAGES_KEY: outages}
        self._kernel = BoundKernel(kernel.encode_rows, self._tables)
        self._empty_batch = self.create_batch(0)

    @property
    def is_standardized(self) -> NDArray[np.bool_]:
        """For each raw column of the action and the observation, when nothing learns."""
        moments = Moments(*self.moments)
        was_fractional = moments.sample_count + moments.outlier_streak > 0
        return (self._scaling == kernel.ALWAYS) | (self._scaling > kernel.NEVER) & was_fractional

    def create_batch(self, row_count: int) -> EncodedBatch:
        return EncodedBatch(
            np.empty((row_count, self.input_size), np.float32),
            np.empty((row_count, 3, len(self.evaluator.questions))),
            np.empty(row_count, np.intp),
            np.empty(row_count, bool),
        )

    def encode_rows(
        self, raw: Raw, batch: EncodedBatch, learn: bool, stage: int = kernel.COMMIT
    ) -> None:
        """Fill ``batch``, which has a row for each of ``raw``. An error changes no moment."""
        error, row, column = self._kernel.call(raw, batch, stage, learn)
        if error == kernel.BAD_VALUE:
            raise RowError(self._format_value_error(column, raw[row, column]), row)
        if error == kernel.BAD_DISCOUNT:
            discount = batch.gvf_signals[row, DISCOUNT, column]
            raise RowError(str(self.evaluator.make_discount_error(column, discount)), row)
        if error == kernel.NO_PROBABILITY:
            question = self.evaluator.questions[column].name
            raise RowError(self._format_probability_error(question, int(raw[row, 0])), row)

    def check_rows(self, raw: Raw, batch: EncodedBatch, learn: bool) -> None:
        """Raise whatever ``encode_rows`` would. It fills in the signals, and changes no moment."""
        self.encode_rows(raw, batch, learn, kernel.CHECK_SIGNALS)

    def roll_back(self, raw: Raw, batch: EncodedBatch) -> None:
        """Undo the moments' last update, and repeat it with ``raw``, a prefix of its rows."""
        self._tables.standardizer.table[:] = self._tables.checkpoint
        self.encode_rows(raw, batch, learn=True)

    def call_functions(self, raw: Raw, previous_observations: Raw) -> None:
        """Write the values of the user's functions into ``raw``."""
        self.encode_rows(raw, self._empty_batch, False, kernel.CHECK_VALUES)
        is_first = raw[:, self.rows.first]
        selection = is_first == 0 if np.count_nonzero(is_first) else slice(None)
        if len(steps := raw[selection]):
            transitions = self.rows.build_transitions(steps, previous_observations[selection])
            raw[selection, self.rows.functions :] = self.evaluator.call_functions(transitions)

    def _format_value_error(self, column: int, value: float) -> str:
        rows = self.rows
        if column < rows.observed.start:
            return rows.actions.format_error(column, value)
        if column < rows.observed.stop:
            return rows.observations.format_error(column - rows.observed.start, value)
        return f"the reward is {value:g}; it must be finite and within ±{MAX_MAGNITUDE:g}"

    def _format_probability_error(self, question: str, action: int) -> str:
        if self._tables.behaviour[0] != kernel.UNKNOWN_PROBABILITY:
            return (
                f"action {action} was taken, but behaviour= gives it probability 0. "
                "Correct behaviour=, or pass step(…, action_probability=p)."
            )
        return (
            f"question {question!r} has a policy, so learning it needs the probability with which "
            "you chose each action. Write one of\n"
            '    make_agent(env, behaviour="uniform")      # for env.action_space.sample()\n'
            "    make_agent(env, behaviour=probabilities)  # one for each action\n"
            "    agent.step(action, observation, action_probability=p)"
        )
