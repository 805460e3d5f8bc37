"""``python -m psu_agents`` is ``psu-agents``."""

from psu_agents.cli import console

if __name__ == "__main__":
    console()
