"""What only policies of formats 1 and 2 need."""

from typing import Any

import numpy as np

from psu_agents.agent import Agent
from psu_agents.core.state_parts import Normalization
from psu_agents.policy.scaling import MINIMUM, AffineMap, OnlineScaling

_CLIP_LIMIT = 3
_COUNT_PERIODS = np.array([0.3, 0.5, 0.8, 1.3, 2.1, 3.4], np.float32)
_DELTAS = Normalization(gain=0.5, relative_floor=0.1)
_CONTINUOUS = Normalization(gain=0.02)
_DISCRETE = {
    "cell": Normalization(),
    "predictions": Normalization(),
    "last_action": Normalization(gain=0.5, floor=0.05),
    "initial_observation": Normalization(gain=1.6, floor=0.05),
    "observation_counts": Normalization(gain=0.4, floor=0.05),
    "integrators": Normalization(gain=0.4, floor=0.05),
    "readout": Normalization(gain=0.4),
}


class PredictionKey(str):
    """The key ``"predictions"`` of the observation space of a policy of format 1."""


class Format2Scaling(OnlineScaling):
    """The observation is not scaled, and one continuous entry in it lowers the gain of all parts.

    Sinusoids of each count follow the other features.

    Args:
        saved: the attributes of such a policy's ``LiveSpace``.
    """

    def __init__(self, agent: Agent, saved: dict[str, Any]) -> None:
        self._is_continuous = saved["_measures"]
        self._counts = agent.state_slices.get("observation_counts")
        bank: Any = agent.predictor.architecture.memory
        scale = bank.output_scale if self._counts else 0
        self._frequencies = 1 / _COUNT_PERIODS * np.float32(2 * np.pi / scale) if scale else None
        super().__init__(agent)
        self.sample_count = saved["_samples"]
        self.statistics["state"][:MINIMUM] = saved["_moments"]
        for part, (mean, divisor) in saved["scales"].items():
            self.maps[part] = self.maps[part]._replace(mean=mean, factor=1 / divisor)

    def update_maps(self, agent: Agent) -> None:
        moments = self.statistics["state"][:MINIMUM]
        factors = [np.zeros(0)]
        for name, entries in agent.state_slices.items():
            normalization = _CONTINUOUS if self._is_continuous else _DISCRETE.get(name)
            normalization = _DELTAS if name == "observation_deltas" else normalization
            assert normalization is not None
            factors.append(normalization.compute_factor(moments[0, entries], moments[1, entries]))
        mean, std = agent.prediction_scale()
        limit = _CLIP_LIMIT if self._is_continuous else np.inf
        self.maps = {
            "observation": AffineMap(),
            "state": AffineMap(moments[0].copy(), np.concatenate(factors), limit),
            "predictions": AffineMap(mean, 1 / std),
        }

    def transform_features(self, scaled: Any, unscaled: Any, slices: dict[str, slice]) -> Any:
        import torch

        parts = {name: scaled[..., entries] for name, entries in slices.items()}
        if "predictions" in parts:
            gain = _CLIP_LIMIT * (0.3 if self._is_continuous else 1)
            parts["predictions"] = gain * (parts["predictions"] / _CLIP_LIMIT).tanh()
        if "state" in parts and self._frequencies is not None:
            counts = unscaled[..., slices["state"]][..., self._counts]
            angles = counts[..., None] * counts.new_tensor(self._frequencies)
            parts["sinusoids"] = angles.sin().flatten(-2) * counts.shape[-1] ** -0.5
        return torch.cat(list(parts.values()), dim=-1)


def migrate_live_space(agent: Agent, saved: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a ``LiveSpace`` in the current format."""
    if "scaling" in saved:
        return saved
    replaced = {"updated", "wants_states", "_measures", "_samples", "_moments", "scales"}
    kept = {name: value for name, value in saved.items() if name not in replaced}
    return kept | {"scaling": Format2Scaling(agent, saved)}
