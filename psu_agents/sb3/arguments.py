"""Translates the arguments of an algorithm with memory into its ``PolicyMemory``."""

import warnings
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_wrapper

from psu_agents.policy.agents import SpacesOnlyEnv, resolve_agent
from psu_agents.sb3.embedding import ObservationEmbedding, join_spaces
from psu_agents.sb3.memory import PolicyMemory

POLICY_NAMES = [
    f"{inputs}{recurrence}Policy"
    for inputs in ("Mlp", "Cnn", "MultiInput")
    for recurrence in ("", "Lstm")
]

_LSTM_KEYWORDS = (
    "lstm_hidden_size",
    "n_lstm_layers",
    "shared_lstm",
    "enable_critic_lstm",
    "lstm_kwargs",
)


def drop_lstm_keywords(policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return ``policy_kwargs`` without those that only ``RecurrentPPO`` takes."""
    if unused := [name for name in policy_kwargs if name in _LSTM_KEYWORDS]:
        warnings.warn(
            f"policy_kwargs has {', '.join(unused)}, but this policy has no LSTM, so they are "
            "ignored. The memory's settings go in memory_kwargs.",
            stacklevel=3,
        )
    return {name: value for name, value in policy_kwargs.items() if name not in unused}


def create_memory(
    env: VecEnv,
    policy_name: str,
    policy_kwargs: dict[str, Any],
    memory_kwargs: dict[str, Any],
    seed: int | None,
) -> PolicyMemory:
    """``memory_kwargs`` has ``encoder`` and the arguments of ``make_agent``."""
    settings = {"seed": seed} | memory_kwargs
    embedding = ObservationEmbedding(
        env.observation_space, settings.pop("encoder", None), settings["seed"]
    )
    agent = resolve_agent(SpacesOnlyEnv(embedding.memory_space, env.action_space), None, settings)
    extractor_class = policy_kwargs.get("features_extractor_class")
    keywords = policy_kwargs.get("features_extractor_kwargs")
    extractor_class = extractor_class or _select_extractor(embedding, policy_name)
    transposing = unwrap_vec_wrapper(env, VecTransposeImage)
    env_space = (transposing.venv if transposing else env).observation_space
    extractor = extractor_class and (extractor_class, keywords or {})
    return PolicyMemory(agent, embedding, extractor, env_space)


def _select_extractor(embedding: ObservationEmbedding, policy_name: str) -> Any:
    """Return that of stable-baselines3, or None if the memory's features hold the observation."""
    space = join_spaces(embedding.leaf_spaces)
    if not isinstance(space, spaces.Dict):
        if policy_name.startswith("Cnn"):
            return NatureCNN
        if is_image_space(space) and not policy_name.startswith("Mlp"):
            return NatureCNN
        return None if embedding.is_identity else FlattenExtractor
    has_image = any(map(is_image_space, space.values()))
    return CombinedExtractor if has_image or not embedding.is_identity else None
