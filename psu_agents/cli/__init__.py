"""The ``psu-agents`` command."""

from psu_agents.cli.arguments import console, main

__all__ = ["console", "main"]
