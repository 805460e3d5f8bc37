"""One frozen copy of an agent for all wrappers that are made from the same weights."""

from typing import Any, ClassVar
from weakref import WeakValueDictionary

from psu_agents.agent import Agent
from psu_agents.feature_spaces import PredictionSpace


class SharedSnapshot:
    """A read-only snapshot and its space, cached for as long as some wrapper uses them."""

    _cache: ClassVar[WeakValueDictionary[tuple[Any, int], SharedSnapshot]] = WeakValueDictionary()

    def __init__(self, agent: Agent) -> None:
        self.agent = agent.snapshot()
        self.space = PredictionSpace(self.agent)
        self.agent.predictor.is_read_only = True

    @classmethod
    def from_agent(cls, agent: Agent) -> SharedSnapshot:
        key = agent.predictor.lock, agent.predictor.weights_version  # each predictor has one lock
        return cls._cache.get(key) or cls._cache.setdefault(key, cls(agent))

    def __deepcopy__(self, memo: Any) -> SharedSnapshot:
        memo[id(self.agent.predictor)] = self.agent.predictor
        return self
