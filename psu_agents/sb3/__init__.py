"""Predictors in stable-baselines3 policies. Nothing else in the package imports it."""

from psu_agents.sb3.algorithms import MemoryPPO, add_memory
from psu_agents.sb3.callback import PSUScoreCallback
from psu_agents.sb3.converting import convert_policy
from psu_agents.sb3.exporting import export_onnx
from psu_agents.sb3.extractor import PSUFeaturesExtractor
from psu_agents.sb3.vec_env import PSUVecEnv

__all__ = [
    "MemoryPPO",
    "PSUFeaturesExtractor",
    "PSUScoreCallback",
    "PSUVecEnv",
    "add_memory",
    "convert_policy",
    "export_onnx",
]
