"""rl-baselines3-zoo's scripts, with the algorithm memory_ppo: python zoo.py train | enjoy …"""

import sys

import rl_zoo3
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

from psu_agents.sb3 import MemoryPPO

rl_zoo3.ALGOS["memory_ppo"] = MemoryPPO

if __name__ == "__main__":
    {"train": train, "enjoy": enjoy}[sys.argv.pop(1)]()
