"""Everything that defines an agent, apart from what it has learned."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gymnasium import spaces

from psu_agents.config.networks import NETWORKS, NetworkSpec
from psu_agents.config.settings import Config, Settings
from psu_agents.core.declarations import select_settings
from ringcompass_envs import Questions

type ModuleFactory = Callable[[int, int], Any]


class CustomModules(NamedTuple):
    """The user's torch classes. Their code is never saved."""

    cell: ModuleFactory | None = None
    memory: ModuleFactory | None = None

    @property
    def keywords(self) -> list[str]:
        """The names of those that are set."""
        return [name for name, factory in self._asdict().items() if factory is not None]


class AgentSpec(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    questions: Questions
    config: Config
    custom: CustomModules = CustomModules()
    column_names: tuple[str, ...] | None = None  # of the table that the agent was made for

    @property
    def settings(self) -> Settings:
        return select_settings(Settings, self.config)

    @property
    def network(self) -> NetworkSpec:
        return NETWORKS[self.config["name"]]
