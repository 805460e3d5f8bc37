"""The autoreset conventions of vector environments, for every caller that steps one.

- Next step (Gymnasium's default): the step after an episode's end is the next episode's reset.
- Same step (also stable-baselines3): the step that ends an episode returns the next episode's first
  observation, and the last one is in ``info``. The caller then passes the former as a reset.
- Disabled: the caller resets.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from psu_agents.inputs.rows import Outcome, Raw, RowLayout


def get_autoreset_mode(envs: VectorEnv) -> AutoresetMode:
    # The metadata may belong to the sub-environments' class, which other vectors modify.
    declared_mode = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared_mode))


def get_final_observations(info: Any, has_ended: Any, key: str = "final_obs") -> dict[int, Any]:
    """Return the last observation of each episode that ended, under same-step autoreset.

    ``info`` is a dictionary of batches, or a list with a dictionary for each sub-environment.
    """
    indices = np.flatnonzero(has_ended).tolist()
    try:
        return {i: info[key][i] if isinstance(info, dict) else info[i][key] for i in indices}
    except KeyError:
        raise ValueError(
            f'a vector environment that resets on the same step must give info["{key}"] when an '
            "episode ends, and this one did not"
        ) from None


def write_vector_step(
    layout: RowLayout,
    raw: Raw,
    observations: Any,
    outcome: Outcome,
    is_reset: NDArray[np.bool_] | None,
    final_observations: Mapping[int, Any] | None,
) -> None:
    """Write the results of a vector step into ``raw``, which already has the actions.

    Args:
        is_reset: the sub-environments for which this step is a next-step autoreset.
        final_observations: by index, those that replace ``observations`` under same-step autoreset.
    """
    layout.write_outcomes(raw, observations, outcome)
    if is_reset is not None:
        raw[is_reset, layout.first] = 1
        raw[is_reset, layout.reward] = 0  # a vector reward wrapper also transforms the reset's 0
    for index, observation in final_observations.items() if final_observations else ():
        layout.observations.write_values(observation, raw[index, layout.observed])
