"""The agent: a predictor with one stream of its own, behind ``reset`` and ``step``."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from psu_agents import snapshots
from psu_agents.config.agent_spec import AgentSpec, CustomModules, ModuleFactory
from psu_agents.config.resolution import resolve_config
from psu_agents.config.settings import Config
from psu_agents.core.learner import Predictions
from psu_agents.core.saved_state import STREAM_PREFIX, State, add_prefix, strip_prefix
from psu_agents.fingerprints import compute_fingerprint
from psu_agents.formats.agents import SavedAgent, read_agent, write_agent
from psu_agents.formats.description import describe_questions, has_functions
from psu_agents.formats.files import atomic_write
from psu_agents.formats.validation import validate_state
from psu_agents.inputs.environments import Env, get_spaces
from psu_agents.inputs.questions import build_policy_questions, get_questions
from psu_agents.inputs.table_envs import check_question_columns, get_column_names
from psu_agents.inputs.transitions import build_log
from psu_agents.predictor import Predictor
from psu_agents.streams import Stream, Streams
from ringcompass_envs import Question, Questions, Transitions

if TYPE_CHECKING:
    from psu_agents.autograd.exported import ExportedNetwork


@runtime_checkable
class PredictionAgent(Protocol):
    """What ``run`` needs of an agent."""

    @property
    def questions(self) -> Questions:
        """What the predictions answer, in order."""

    def reset(self, observation: Any) -> Predictions:
        """Begin an episode."""

    def step(
        self,
        action: Any,
        observation: Any,
        *,
        reward: SupportsFloat = 0.0,
        terminated: bool = False,
        truncated: bool = False,
        action_probability: float | None = None,
    ) -> Predictions:
        """Take an action and its outcome, and return the predictions after them."""


def make_agent(
    env: Env,
    name: str | None = None,
    *,
    questions: Iterable[Question] | None = None,
    cell: ModuleFactory | None = None,
    memory: ModuleFactory | None = None,
    **settings: Any,
) -> Agent:
    """Create a learner for an environment, or for the sub-environments of a vector.

    Args:
        name: a registered network; the recommended one by default.
        questions: the environment's own by default, or else ``default_questions(env)``. With
            ``preset="policy"`` the default is always the latter.
        cell: a custom torch cell, as ``check_cell`` describes.
        memory: a custom torch memory module, as ``check_memory`` describes.
        settings: ``preset``, ``hidden_size``, ``step_size``, ``rule``, ``seed``, ``behaviour`` and
            the others in ``docs/agents.md``.

    >>> import gymnasium as gym
    >>> agent = make_agent(gym.make("RingWorld-R6-v0"), "PSU-LSTM", hidden_size=40, seed=0)
    >>> agent.weight_count, agent.reset([1, 0]).shape
    (8406, (6,))
    """
    env_spaces = copy.deepcopy(get_spaces(env))
    custom = CustomModules(cell, memory)
    if questions is None:
        is_for_policy = str(settings.get("preset")).lower() == "policy"
        questions = build_policy_questions(env) if is_for_policy else get_questions(env)
    questions = questions if isinstance(questions, Questions) else Questions(questions)
    config = resolve_config(name, settings, questions, env_spaces, custom)
    check_question_columns(questions, env)
    column_names = next(filter(None, get_column_names(env)), None)
    return Agent(Predictor(AgentSpec(*env_spaces, questions, config, custom, column_names)))


class Agent:
    """A built-in learner, from ``make_agent`` or ``load_agent``.

    Attributes:
        ancestors: the fingerprints that this agent had when policies were built on it.
        last_timestamp: the time of the last table row that ``predict_table`` or ``run`` took in
            this episode, in UTC if it had a zone; None if the table had no times.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.own_stream = Stream(predictor, 1, may_learn=True)
        self.observation_space = predictor.spec.observation_space
        self.action_space = predictor.spec.action_space
        self.questions = predictor.spec.questions
        self.ancestors: set[str] = set()
        self.last_timestamp: np.datetime64 | None = None
        self._fingerprint = -1, ""  # and the weights' version that it was computed for

    def reset(self, observation: Any) -> Predictions:
        """Begin an episode. The weights stay, and nothing is learned across the reset."""
        predictions = self.own_stream.reset(observation)
        self.last_timestamp = None
        return predictions

    def step(
        self,
        action: Any,
        observation: Any,
        *,
        reward: SupportsFloat = 0.0,
        terminated: bool = False,
        truncated: bool = False,
        action_probability: float | None = None,
    ) -> Predictions:
        """Predict from the observation that followed ``action``, then learn from the step.

        ``action_probability`` is the probability with which the action was chosen. Questions with
        a ``policy`` need it, unless the agent was made with ``behaviour=``.
        """
        outcome = (reward, terminated, truncated, action_probability)
        with self.predictor.lock:
            self.own_stream.write_action(action)
            return self.own_stream.complete_step(observation, outcome)

    def learn(self, transitions: Transitions, *, action_probability: Any = None) -> Predictions:
        """Take logged steps in order, exactly as ``step`` would, and return their predictions.

        A step after one that ended an episode begins a new one. So does the first step, unless it
        starts from the agent's last observation.
        """
        stream = self.own_stream
        encoder = self.predictor.encoder
        with stream.lock:
            has_ended = encoder.rows.get_episode_ends(stream.last_transitions)[0]
            last_observation = (
                None if has_ended else stream.last_transitions[0, encoder.rows.observed]
            )
            log = build_log(encoder, transitions, action_probability, last_observation)
            size = stream.max_batch_rows
            starts = range(0, len(log.raw), size)
            batch = encoder.create_batch(min(size, len(log.raw)))
            for start in starts[1:]:  # so that any invalid row raises before anything is learned
                with log.prefix_errors(start):
                    encoder.check_rows(log.raw[start : start + size], batch, self.learning)
            predictions = np.empty((log.is_step.sum(), len(self.questions)))
            count = 0
            for start in starts:
                raw = log.raw[start : start + size]
                is_step = log.is_step[start : start + size]
                row_indices = np.arange(len(raw), dtype=np.intp)[:, None]
                with log.prefix_errors(start):
                    values = stream.process_batch(raw, batch, row_indices)[:, 0]
                values = values if is_step.all() else values[is_step]
                predictions[count : count + len(values)] = values
                count += len(values)
            return predictions

    def streams(self, count: int, *, learning: bool = True) -> Streams:
        """Return ``count`` further histories on this agent's weights, which learn while it does.

        With ``learning=False`` they use the current weights and never train them.

        >>> import gymnasium as gym
        >>> envs = gym.make_vec("RingWorld-R6-v0", 8)
        >>> make_agent(envs).streams(8).reset(envs.reset()[0]).shape
        (8, 6)
        """
        with self.predictor.lock:
            return Streams(self.predictor, count, bool(learning))

    @property
    def learning(self) -> bool:
        """Set it to False to freeze the weights, the statistics and the schedule."""
        return self.predictor.learning

    @learning.setter
    def learning(self, value: bool) -> None:
        self.predictor.learning = bool(value)

    @property
    def state(self) -> NDArray[np.float32]:
        """The features of the history so far. ``state_slices`` names its parts."""
        return self.own_stream.state[0]

    @property
    def state_slices(self) -> dict[str, slice]:
        """The slice of ``state`` for each part that it has, such as "cell" and "readout"."""
        return dict(self.predictor.state_layout.slices)

    @property
    def steps(self) -> int:
        """The steps taken so far, frozen or not, here and in streams that may learn."""
        return self.predictor.monitor.step_count

    @property
    def config(self) -> Config:
        """Every setting, resolved. ``make_agent(env, **agent.config)`` makes the same agent."""
        return copy.deepcopy(self.predictor.spec.config)

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The columns of the table that the agent was made for, or None if it had no names."""
        return self.predictor.spec.column_names

    @property
    def identity(self) -> str:
        """A token that stays the same while the agent learns, and in its snapshots and files."""
        return self.predictor.identity

    @property
    def input_size(self) -> int:
        """The length of the network's input: the encoded action, if it is one, and observation."""
        return self.predictor.encoder.input_size

    @property
    def weight_count(self) -> int:
        return snapshots.count_weights(self.predictor)

    def export_network(self) -> ExportedNetwork:
        """Return a copy of the network and its statistics as a ``torch.nn.Module``, on the CPU."""
        return snapshots.export_network(self.predictor)

    def load_weights(self, state_dict: Mapping[str, Any]) -> None:
        """Load the weights and statistics of a network such as ``export_network`` returns."""
        snapshots.load_weights(self.predictor, state_dict)

    def snapshot(self) -> Agent:
        """Return a frozen copy, ready for a reset. It keeps only the weights that predict."""
        return Agent(snapshots.create_frozen_copy(self.predictor))

    def fingerprint(self) -> str:
        """Return a hash that two agents share if, frozen, they give the same predictions."""
        if self._fingerprint[0] != (version := self.predictor.weights_version):
            self._fingerprint = version, compute_fingerprint(self.predictor)
        return self._fingerprint[1]

    def prediction_scale(self) -> tuple[Predictions, Predictions]:
        """Return the mean and standard deviation of each prediction during learning."""
        with self.predictor.lock:
            return self.predictor.monitor.compute_prediction_scale(self.predictor.learner.scales)

    def state_dict(self) -> State:
        """Return a copy of everything that changes as the agent runs."""
        with self.predictor.lock:
            state = self.predictor.state_dict()
            return state | add_prefix(STREAM_PREFIX, self.own_stream.state_dict(0))

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything to one file, atomically. ``load_agent`` reads it."""
        saved = _build_saved_agent(self)
        with atomic_write(path) as file:
            write_agent(saved, file)

    def __deepcopy__(self, memo: Any) -> Agent:
        clone = restore_agent(_build_saved_agent(self), "the copy")
        clone.ancestors = set(self.ancestors)
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        """The saved file and the user's code, so that later versions can open the pickle."""
        questions = self.questions if has_functions(describe_questions(self.questions)) else None
        cell, memory = self.predictor.spec.custom
        return (
            unpickle,
            (serialize_agent(self), cell, questions, memory),
            {"ancestors": self.ancestors},
        )

    def __repr__(self) -> str:
        name = self.predictor.spec.config["name"]
        return f"<{name} agent: {len(self.questions)} questions, {self.steps:,} steps>"


def _build_saved_agent(agent: Agent) -> SavedAgent:
    spec = agent.predictor.spec
    return SavedAgent(spec, agent.identity, agent.state_dict(), agent.last_timestamp)


def serialize_agent(agent: Agent) -> bytes:
    """Return the contents of the file that ``agent.save`` writes."""
    write_agent(_build_saved_agent(agent), file := io.BytesIO())
    return file.getvalue()


def restore_agent(saved: SavedAgent, source: str) -> Agent:
    agent = Agent(Predictor(saved.spec, saved.identity))
    memory = agent.predictor.architecture.memory
    memory_shapes = memory.window_state_shapes if memory else {}
    state = validate_state(saved, agent.state_dict(), memory_shapes, source)
    agent.predictor.load_state_dict(state)
    agent.own_stream.load_state_dict(0, strip_prefix(state, STREAM_PREFIX))
    agent.last_timestamp = saved.last_timestamp
    return agent


def unpickle(contents: bytes, cell: Any, questions: Questions | None, memory: Any = None) -> Agent:
    """Pickles name this function, so its path and its parameters' order are fixed."""
    source = "the pickled agent"
    return restore_agent(
        read_agent(contents, source, CustomModules(cell, memory), questions), source
    )
