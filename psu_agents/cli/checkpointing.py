"""Saves an agent while it runs, so that a long run that is stopped is not lost."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import gymnasium as gym

from psu_agents.agent import Agent
from psu_agents.cli.signals import StopSignal, defer_stop_signals
from ringcompass_envs.arguments import parse_number

_MAX_CALLBACK_INTERVAL = 10_000
_CUSTOM_LEARNER_CALLBACK_INTERVAL = 1000


@contextmanager
def save_checkpoints(agent: Any, path: Path | None, save_every: Any) -> Iterator[dict[str, Any]]:
    """Save ``agent`` every ``save_every`` seconds, on SIGINT or SIGTERM, and at the end.

    Yields the keyword arguments for ``run``. After an error the file keeps the last checkpoint.
    """
    if not path:
        yield {}
        return
    if not hasattr(agent, "save"):
        raise TypeError(f"--save needs an agent with a method save(path), which {agent!r} lacks")
    interval_seconds = parse_number("--save-every", save_every, 0)
    last_save_time = time.monotonic()
    callback_interval = _CUSTOM_LEARNER_CALLBACK_INTERVAL
    if isinstance(agent, Agent):
        callback_interval = min(agent.predictor.max_batch_steps, _MAX_CALLBACK_INTERVAL)

    def is_inside_env(frames: list[FrameType]) -> bool:
        """While the environment computes, which may be slow, the agent is between two updates."""
        receivers = [frame.f_locals.get("self") for frame in frames]
        is_inside_agent = any(receiver is agent for receiver in receivers)
        return not is_inside_agent and any(isinstance(receiver, gym.Env) for receiver in receivers)

    def save_if_due(_result: Any = None) -> None:
        nonlocal last_save_time
        raise_if_signalled()
        if time.monotonic() - last_save_time >= interval_seconds:
            agent.save(path)
            last_save_time = time.monotonic()

    with defer_stop_signals(is_inside_env) as raise_if_signalled:
        try:
            yield {"callback": save_if_due, "every": callback_interval}
            agent.save(path)
        except StopSignal:
            agent.save(path)
            print(f"\nSaved the agent in {path}; --load resumes from it", file=sys.stderr)
            raise
        print(f"Saved the agent in {path}")
