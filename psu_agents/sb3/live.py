"""The link between a policy and a predictor that learns online beside it.

stable-baselines3 passes a policy nothing of its environment but the spaces, which it also saves.
So the space of the predictions holds the policy's own predictor, and its scaling.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces

from psu_agents.agent import Agent
from psu_agents.feature_spaces import PredictionSpace
from psu_agents.fingerprints import is_same_fingerprint
from psu_agents.policy.legacy import migrate_live_space
from psu_agents.policy.scaling import OnlineScaling
from psu_agents.predictor_check import PredictorId, Source, check_same_predictor, get_predictor_id


class LiveSource:
    """A ``PSUVecEnv``'s predictor, as the policies that act in it see it.

    Attributes:
        origin: its stage when it began to learn here, or when a policy last copied it.
        waited_steps: the vector steps since an episode ended or a policy was updated.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.origin = get_stage(agent)
        self.is_training = False
        self.waited_steps = 0

    @property
    def predictor_id(self) -> PredictorId:
        return get_predictor_id(self.agent)


def get_stage(agent: Agent) -> tuple[str, bytes]:
    """Every step of learning changes it. It is far cheaper than a fingerprint."""
    return agent.identity, agent.predictor.monitor.stats.moments.tobytes()


class _Session:
    """What a ``LiveSpace`` knows only in this process.

    Attributes:
        followed: the environment's predictor that the policy copies at each update.
        latest: another learning one on which the policy has acted since.
        extractors: those of the policy's first update.
    """

    def __init__(self, followed: LiveSource | None) -> None:
        self.followed = followed
        self.latest: LiveSource | None = None
        self.extractors: list[Any] = []
        self.has_extractor = self.is_updating = self.was_updated = self.needs_sample = False


class LiveSpace(spaces.Box):
    """The space of an online predictor's predictions.

    Its module, its name and its attribute names are part of the format of saved policies.

    Args:
        source: the environment's predictor, if ``agent`` is a copy of it.

    Attributes:
        agent: the policy's predictor. It changes only when the policy is updated, so evaluation
            cannot change what a model saves.
        scaling: it changes only between an update and the next action, so that PPO's probability
            ratios start at 1.
    """

    def __init__(self, agent: Agent, source: LiveSource | None = None) -> None:
        super().__init__(-np.inf, np.inf, (len(agent.questions),), np.float32)
        self.agent = agent
        self.scaling = OnlineScaling(agent)
        self.session = _Session(source)

    @property
    def predictor_id(self) -> PredictorId:
        return get_predictor_id(self.agent)

    @property
    def fingerprint(self) -> str:
        return self.agent.fingerprint()

    def get_agent(self) -> Agent:
        return self.agent

    def check_source(self, source: Source) -> None:
        """Reject the predictions of a predictor that is neither this one nor learns on from it."""
        if not self.accepts_source(source):
            check_same_predictor(self.predictor_id, source.predictor_id)
        is_followed = source is self.session.followed
        if isinstance(source, LiveSource) and source.is_training and not is_followed:
            self.session.latest = source

    def begin_update(self, extractor: Any) -> None:
        session = self.session
        if extractor not in session.extractors:
            if session.was_updated:
                raise ValueError(
                    "another model has been trained on this PSUVecEnv, and the two would share one "
                    "predictor. Make a new PSUVecEnv for each model. To start from the same "
                    "predictor, write PSUVecEnv(envs.venv, agent=copy.deepcopy(envs.agent))."
                )
            session.extractors.append(extractor)
        if not session.is_updating:
            session.is_updating = session.needs_sample = True
            self._copy_followed()

    def end_update(self) -> None:
        if self.session.is_updating:
            self.session.is_updating = False
            self.session.was_updated = True
            self.scaling.update_maps(self.agent)

    def prepare_saving(self) -> None:
        """Take the latest weights if no update has done so, as with another extractor."""
        self.end_update()
        is_new = self.session.followed is not None and not self.session.was_updated
        if is_new or not self.session.has_extractor:
            self._copy_followed()

    def _copy_followed(self) -> None:
        session = self.session
        followed = session.followed
        is_idle = followed is None or followed.origin == get_stage(followed.agent)
        if is_idle and session.latest is not None:
            session.followed = session.latest
        session.latest = None
        if (source := session.followed) is not None:
            if source.agent is not self.agent:
                self.agent.predictor.copy_from(source.agent.predictor)
            source.origin = get_stage(source.agent)
            source.waited_steps = 0

    def accepts_source(self, source: Source) -> bool:
        learners = [each for each in (self.session.followed, self.session.latest) if each]
        agents = [self.agent, *(learner.agent for learner in learners)]
        if isinstance(source, LiveSource):
            is_descendant = source.is_training and source.origin == get_stage(self.agent)
            if is_descendant or source.agent in agents:
                return True
        fingerprint = source.predictor_id.fingerprint
        return any(is_same_fingerprint(agent.fingerprint(), fingerprint) for agent in agents)

    def __eq__(self, other: object) -> bool:
        """A space that was saved, as with ``VecNormalize``, cannot tell an environment's stage."""
        if isinstance(other, LiveSpace):
            pairs = (self, other.session.followed), (other, self.session.followed)
            checks = [space.accepts_source(source) for space, source in pairs if source]
            return any(checks) if checks else self.agent.identity == other.agent.identity
        if isinstance(other, PredictionSpace):
            return self.accepts_source(other.predictor_id)
        return super().__eq__(other)

    def __getstate__(self) -> dict[str, Any]:
        self.prepare_saving()
        state = {name: value for name, value in vars(self).items() if name != "session"}
        return state | {"agent": cloudpickle.dumps(self.agent)}  # it handles users' lambdas

    def __setstate__(self, state: Any) -> None:
        agent = pickle.loads(state["agent"])
        state = migrate_live_space(agent, state)
        super().__setstate__(state | {"agent": agent, "session": _Session(None)})

    def __repr__(self) -> str:
        return f"Box({self.shape[0]} predictions of predictor {self.fingerprint})"


def find_predictor_space(space: spaces.Space | None) -> LiveSpace | PredictionSpace | None:
    """Return the subspace of an observation space that holds a predictor, if it has one."""
    subspace = space.get("predictions") if isinstance(space, spaces.Dict) else None
    return subspace if isinstance(subspace, LiveSpace | PredictionSpace) else None
