"""Gymnasium worlds whose ``info`` holds the exact answers to predictive questions."""

from typing import Any

import gymnasium

from ringcompass_envs.cassandra import read_pomdp
from ringcompass_envs.conditioning import TraceConditioning
from ringcompass_envs.env import WorldEnv
from ringcompass_envs.oracle import evaluate_terms, solve
from ringcompass_envs.questions import Question, Questions
from ringcompass_envs.series import Series
from ringcompass_envs.signals import Observation, Reward, Signal, Transitions
from ringcompass_envs.vector import WorldVectorEnv
from ringcompass_envs.world import World
from ringcompass_envs.worlds.compass import FORWARD, LEFT, RIGHT, CompassWorld
from ringcompass_envs.worlds.cycle import CycleWorld
from ringcompass_envs.worlds.pomdp import POMDP
from ringcompass_envs.worlds.ring import NEXT, PREVIOUS, RingWorld
from ringcompass_envs.worlds.tiger import Tiger
from ringcompass_envs.worlds.tmaze import TMaze

__all__ = [
    "FORWARD",
    "LEFT",
    "NEXT",
    "POMDP",
    "PREVIOUS",
    "RIGHT",
    "CompassWorld",
    "CycleWorld",
    "Observation",
    "Question",
    "Questions",
    "Reward",
    "RingWorld",
    "Series",
    "Signal",
    "TMaze",
    "Tiger",
    "TraceConditioning",
    "Transitions",
    "World",
    "WorldEnv",
    "WorldVectorEnv",
    "evaluate_terms",
    "read_pomdp",
    "solve",
]


def _register_world(
    env_id: str, class_path: str, max_episode_steps: int | None = None, **kwargs: Any
) -> None:
    """Register ``"module:Class"`` of ``worlds/``. The module must also define ``ClassVector``."""
    gymnasium.register(
        env_id,
        entry_point=f"ringcompass_envs.worlds.{class_path}",
        vector_entry_point=f"ringcompass_envs.worlds.{class_path}Vector",
        max_episode_steps=max_episode_steps,
        kwargs=kwargs,
    )


_register_world("RingWorld-v0", "ring:RingWorld")
_register_world("RingWorld-R2-v0", "ring:RingWorld", depth=1)
_register_world("RingWorld-R6-v0", "ring:RingWorld")
_register_world("CompassWorld-v0", "compass:CompassWorld")
_register_world("CompassWorld-C5-v0", "compass:CompassWorld", nodes=5)
_register_world("CompassWorld-C9-v0", "compass:CompassWorld")
_register_world("CompassWorld-Goal-v0", "compass:CompassWorld", max_episode_steps=64, goal=(2, 3))
_register_world("CycleWorld-v0", "cycle:CycleWorld")
_register_world("Tiger-v0", "tiger:Tiger")
_register_world("TMaze-v0", "tmaze:TMaze")
_register_world("POMDP-v0", "pomdp:POMDP")
gymnasium.register("TraceConditioning-v0", "ringcompass_envs.conditioning:TraceConditioning")
gymnasium.register("Series-v0", "ringcompass_envs.series:Series")
