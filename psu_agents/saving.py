"""``load_agent``. The format is in ``formats/agents.py``."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from psu_agents.agent import Agent, restore_agent, unpickle
from psu_agents.config.agent_spec import CustomModules, ModuleFactory
from psu_agents.formats.agents import read_agent
from ringcompass_envs import Question

__all__ = ["load_agent", "unpickle"]  # pickles of format 1 name ``unpickle`` in this module


def load_agent(
    path: str | PathLike[str],
    *,
    cell: ModuleFactory | None = None,
    memory: ModuleFactory | None = None,
    questions: Iterable[Question] | None = None,
    backend: str | None = None,
    device: str | None = None,
) -> Agent:
    """Load the agent that ``agent.save`` wrote. It continues exactly as the original would.

    The file holds no code, so pass again a custom ``cell`` or ``memory``, and ``questions`` that
    contain functions. The backend is the saved one by default, and the device is the CPU.
    """
    contents = Path(path).expanduser().read_bytes()
    source = str(path)
    saved = read_agent(contents, source, CustomModules(cell, memory), questions, backend, device)
    return restore_agent(saved, source)
