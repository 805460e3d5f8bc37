"""Chooses and checks the predictor of a wrapper that learns."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

from psu_agents.agent import Agent, make_agent
from psu_agents.inputs.environments import check_agent_spaces


class SpacesOnlyEnv(gym.Env):
    """An environment with only the spaces of a vector's sub-environments."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space


def resolve_agent(env: SpacesOnlyEnv, agent: Any, settings: dict[str, Any]) -> Agent:
    """Return ``agent`` if it fits, or else a new one. The default ``preset`` is "policy"."""
    if agent is None:
        arguments: dict[str, Any] = {"preset": "policy"} | settings
        return make_agent(env, **arguments)
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must come from make_agent or load_agent, not be {agent!r}")
    if unused := [name for name in settings if name != "seed"]:
        raise TypeError(f"{unused[0]}= is a setting for a new predictor; leave it or agent= out")
    check_agent_spaces(agent, env)
    return agent


def reject_off_policy_questions(agent: Agent) -> None:
    """For a caller that does not know the probability of each action."""
    for question in agent.questions if agent.learning else ():
        if question.policy is not None:
            raise ValueError(
                f"question {question.name!r} has a policy, so learning it needs the probability of "
                "each action. MemoryPPO knows it, but wrappers and off-policy algorithms do not. "
                "Use MemoryPPO, ask only questions without policy=, or wrap with training=False."
            )
