"""``psu-agents compile``: fills the kernel cache by using each learner in every way, briefly."""

import copy
from argparse import Namespace
from typing import Any

import gymnasium as gym

from psu_agents.agent import make_agent
from psu_agents.config.networks import MEMORY_NETWORKS
from psu_agents.experiments.running import run
from psu_agents.experiments.sweeps.imports import import_object

_ENV_IDS = "RingWorld-R6-v0", "Tiger-v0", "CartPole-v1"
"""Scored against a deterministic world, a stochastic one, and the returns."""

_STEPS = 100


def execute_compile(options: Namespace) -> int:
    """A kernel depends on the cell, the rule and the memory, but on no size or environment."""
    settings: dict[str, Any] = dict(options.set, cell=import_object(options.cell), seed=0)
    policy_settings: dict[str, Any] = {"preset": "policy"} | settings
    for name in options.agent or [None]:
        for env in map(gym.make, _ENV_IDS):
            agent = make_agent(env, name, **settings)
            run(agent, env, _STEPS, seed=0)
        agents = [copy.deepcopy(agent)]
        if agent.config["name"] in MEMORY_NETWORKS:
            agents.append(make_agent(env, name, **policy_settings))
        for learner in agents:
            for learning in (True, False):
                learner.streams(1, learning=learning).reset([env.reset(seed=0)[0]])
            run(learner, env, _STEPS, seed=0)
            learner.state_dict()  # TD(0) applies its pending update
        print(f"The kernels of {agent.config['name']} are in the cache.")
    return 0
