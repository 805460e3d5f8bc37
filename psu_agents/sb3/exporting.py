"""Exports a policy and its memory as one ONNX graph."""

import warnings
from math import prod
from os import PathLike
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn
from torch.distributions import Distribution

from psu_agents.formats.files import atomic_write
from psu_agents.policy.torch_step import PredictorStep
from psu_agents.sb3.algorithms import MemoryMixin
from psu_agents.sb3.embedding import Leaves, split_leaves
from psu_agents.sb3.memory import FLAT_PARTS

_EXAMPLE_BATCH = 2  # torch would fix a batch axis of length 1


def export_onnx(
    model: Any, path: str | PathLike[str], vec_normalize: VecNormalize | None = None
) -> None:
    """Write one graph: observation, state, episode_start → action, next_state.

    Every array has a batch axis. ``observation`` is as the environment gives it, and a ``Dict`` or
    ``Tuple`` has an input ``observation.KEY`` for each of its parts. ``state`` is a float32 matrix
    that starts as zeros. The action is the deterministic one. A ``MaskablePPO`` also takes
    ``action_masks``. It needs the extra ``onnx``.

    Args:
        model: a ``MemoryPPO``, or a model of a class from ``add_memory``.
        vec_normalize: its statistics become part of the graph. By default the model's own.
    """
    if not isinstance(model, MemoryMixin):
        raise TypeError(f"export_onnx takes a MemoryPPO or a model from add_memory, not {model!r}")
    vec_normalize = vec_normalize or model.get_vec_normalize_env()
    if model.has_normalized_observations and vec_normalize is None:
        raise ValueError(
            "this model learned on normalized observations, so the graph needs their statistics. "
            "Write export_onnx(model, path, VecNormalize.load(statistics_path, envs))."
        )
    inputs = _create_inputs(model)
    model.policy.set_training_mode(False)
    step = _PolicyStep(model, vec_normalize)
    inputs |= {"state": torch.zeros(_EXAMPLE_BATCH, step.state_size)}
    try:
        step.cpu().eval()(inputs)  # so that no lazy update is traced
        with (
            patch.object(Distribution, "_validate_args", False),  # ONNX has no assertions
            warnings.catch_warnings(action="ignore"),  # they concern the exporter's internals
        ):
            program = torch.onnx.export(
                step,
                (inputs, {}),
                input_names=list(inputs),
                output_names=["action", "next_state"],
                dynamic_shapes=({name: {0: "batch"} for name in inputs},),
                verbose=False,
            )
    finally:
        model.policy.to(model.device)
    with atomic_write(path) as file:
        file.write(program.model_proto.SerializeToString())  # type: ignore[union-attr]


def _name_input(leaf_name: str) -> str:
    return f"observation.{leaf_name}" if leaf_name else "observation"


def _create_inputs(model: Any) -> dict[str, Tensor]:
    """Return an example of each input, in order. The state is a placeholder."""
    env_space = model.memory.env_space
    actions = model.action_space
    arrays = {
        _name_input(name): np.zeros((_EXAMPLE_BATCH, *leaf.shape), leaf.dtype)
        for name, leaf in split_leaves(env_space, env_space).items()
    }
    arrays |= {"state": np.zeros(0), "episode_start": np.ones(_EXAMPLE_BATCH, bool)}
    if hasattr(getattr(model.policy, "action_dist", None), "apply_masking"):
        mask_size = spaces.flatdim(actions) * (1 + isinstance(actions, spaces.MultiBinary))
        arrays["action_masks"] = np.ones((_EXAMPLE_BATCH, mask_size), bool)
    return {name: torch.tensor(array) for name, array in arrays.items()}


class _PolicyStep(nn.Module):
    """``predict`` with ``deterministic=True``. The state ends with the last action."""

    def __init__(self, model: Any, vec_normalize: VecNormalize | None) -> None:
        super().__init__()
        self._memory = model.memory
        self._vec_normalize = vec_normalize
        self.embedding = model.memory.embedding
        self.predictor = PredictorStep(model.agent)
        self.policy = model.policy
        self._action_space = model.action_space
        self._sizes = [self.predictor.state_size, prod(model.action_space.shape)]
        self.state_size = sum(self._sizes)

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        leaves = self._prepare_leaves(inputs)
        state, last_action = inputs["state"].split(self._sizes, dim=1)
        embedded = [leaf.reshape(leaf.shape[0], -1) for leaf in self.embedding(leaves).values()]
        observation = torch.cat([leaf.double() for leaf in embedded], dim=1)
        is_first = inputs["episode_start"]
        parts, state = self.predictor(state, observation, last_action.double(), is_first)
        flat = torch.cat([parts[name] for name in FLAT_PARTS], dim=1)
        masks = {name: values for name, values in inputs.items() if name == "action_masks"}
        action = self._compute_action(self._memory.attach_leaves(flat, leaves), masks)
        state = torch.cat([state, action.reshape(-1, self._sizes[1]).float()], dim=1)
        return action, state

    def _prepare_leaves(self, inputs: dict[str, Tensor]) -> Leaves[Tensor]:
        """Do what ``VecNormalize`` and ``VecTransposeImage`` do."""
        leaves = {}
        normalizer = self._vec_normalize
        moments = normalizer.obs_rms if normalizer and normalizer.norm_obs else {}
        moments = moments if isinstance(moments, dict) else {"": moments}
        for name, space in self.embedding.leaf_spaces.items():
            leaf = inputs[_name_input(name)]
            if normalizer and name in moments:
                mean = moments[name].mean
                std = np.sqrt(moments[name].var + normalizer.epsilon)
                scaled = (leaf.double() - torch.tensor(mean)) / torch.tensor(std)
                leaf = scaled.clamp(-normalizer.clip_obs, normalizer.clip_obs).float()
            leaves[name] = leaf if leaf.shape[1:] == space.shape else leaf.permute(0, 3, 1, 2)
        return leaves

    def _compute_action(self, features: Any, masks: dict[str, Tensor]) -> Tensor:
        space = self._action_space
        outputs = self.policy(features, deterministic=True, **masks)
        action = (outputs[0] if isinstance(outputs, tuple) else outputs).reshape(-1, *space.shape)
        if not isinstance(space, spaces.Box):
            return action.long()
        low = action.new_tensor(space.low)
        high = action.new_tensor(space.high)
        if self.policy.squash_output:
            return low + 0.5 * (action + 1) * (high - low)
        return action.clamp(low, high)
