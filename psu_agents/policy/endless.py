"""Explains an evaluation that waits for the end of an episode that has none."""

import warnings

LONG_EPISODE_STEPS = 10_000


def check_episode_length(step_count: int) -> None:
    """Call it on each step, with the steps since an episode last ended."""
    if step_count == LONG_EPISODE_STEPS:
        warnings.warn(
            f"no episode has ended in {LONG_EPISODE_STEPS:,} steps. evaluate_policy and "
            "EvalCallback wait for whole episodes, so on an endless environment they never "
            "return. To evaluate on one, write gym.make(env_id, max_episode_steps=1000).",
            stacklevel=3,
        )
