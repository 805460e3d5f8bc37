"""Identifies the predictor behind an observation.

Evaluation compares no spaces, and normalization changes every value. Only the keys of a dictionary
survive stacking, copying and normalizing. So the key "predictions" carries its predictor's id.
"""

import codecs
from typing import Any, NamedTuple, Protocol, Self

from psu_agents.agent import Agent
from psu_agents.fingerprints import is_same_fingerprint


class Source(Protocol):
    """The origin of some predictions."""

    @property
    def predictor_id(self) -> PredictorId: ...


class PredictorId(NamedTuple):
    identity: str  # constant while the predictor learns
    fingerprint: str

    @property
    def predictor_id(self) -> PredictorId:
        return self


def get_predictor_id(agent: Agent) -> PredictorId:
    return PredictorId(agent.identity, agent.fingerprint())


class TaggedKey(str):
    """The string "predictions", with their ``source``. Saved policies name this class."""

    source: Source

    def __new__(cls, source: Source) -> Self:
        key = super().__new__(cls, "predictions")
        key.source = source
        return key

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if protocol > 2:
            return TaggedKey, (self.source.predictor_id,)
        # torch.save uses protocol 2, and torch.load allows no other callable that returns a str.
        return codecs.encode, (codecs.encode(str(self), "rot13"), "rot13")


def check_same_predictor(expected: PredictorId, actual: PredictorId) -> None:
    if not is_same_fingerprint(expected.fingerprint, actual.fingerprint):
        is_same_agent = actual.identity == expected.identity
        origin = "the same agent at another stage of learning" if is_same_agent else "another agent"
        raise ValueError(
            f"predictor mismatch: expected the fingerprint {expected.fingerprint}, but found "
            f"{actual.fingerprint}, which is {origin}. The policy cannot use its features. "
            "Wrap each environment with agent = model.policy.features_extractor.agent:\n"
            "    PSUObservation(env, agent)                    # with its current weights\n"
            "    PSUVecEnv(envs, agent=agent, training=False)  # following its learning\n"
            '    PSUVecEnv.load("policy.zip", envs)            # to resume a saved policy'
        )


class FirstObservation(dict[str, Any]):
    """A vector environment indexes every sub-environment's observation by the keys of its first.
    That lookup detects sub-environments with different predictors."""

    predictor_id: PredictorId

    def __getitem__(self, key: str) -> Any:
        if isinstance(key, TaggedKey):
            check_same_predictor(self.predictor_id, key.source.predictor_id)
        return super().__getitem__(key)
