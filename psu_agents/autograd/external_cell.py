"""Runs a custom torch cell on arrays that the kernels own."""

import copy
from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from psu_agents.autograd.custom_modules import pack_state, unpack_state
from psu_agents.core.external_cell import Pullback
from psu_agents.core.saved_state import Array


class TorchCell:
    """See ``ExternalCell``. It learns even inside a caller's ``no_grad``."""

    def __init__(self, copies: Iterable[nn.Module], state_sizes: list[int]) -> None:
        self._modules = [[module] for module in copies]
        self._state_sizes = state_sizes
        self.state_size = sum(state_sizes)
        parameters = dict(self._modules[0][0].named_parameters())
        self.parameter_shapes = {name: tuple(weight.shape) for name, weight in parameters.items()}
        for name, weight in parameters.items():
            if weight.dtype != torch.float32:
                raise ValueError(
                    f"the cell's parameter {name!r} is {weight.dtype}. Make it float32, or pass "
                    'backend="torch".'
                )

    @torch.inference_mode(False)
    def bind_weights(self, weights: Array, gradients: Array) -> dict[str, list[Array]]:
        others = {}
        for index, modules in enumerate(self._modules):
            modules += [copy.deepcopy(modules[0]) for _ in weights[index, 1:]]
            for module, values in zip(modules, weights[index], strict=True):
                nn.utils.vector_to_parameters(torch.from_numpy(values), module.parameters())
            start = 0
            for weight in modules[0].parameters():
                flat_gradient = gradients[index, start : start + weight.numel()]
                weight.grad = torch.from_numpy(flat_gradient).view_as(weight)
                start += weight.numel()
            for name in sorted(modules[0].state_dict().keys() - self.parameter_shapes.keys()):
                views = [module.state_dict()[name].numpy() for module in modules]
                others[f"cells.{index}.{name}"] = views
        return others

    def compute_state(self, copy_index: int, buffer_index: int, x: Array, old: Array) -> Array:
        module = self._modules[copy_index][buffer_index]
        with torch.no_grad():
            new = unpack_state(
                module(torch.from_numpy(x[None]), pack_state(self._split_state(old)))
            )
        return _join_state(new)

    def differentiate_state(self, copy_index: int, x: Array, old: Array) -> tuple[Array, Pullback]:
        with torch.inference_mode(False):  # this also enables gradients
            leaves = [torch.from_numpy(x[None]), *self._split_state(old)]
            inputs, *state = (leaf.requires_grad_() for leaf in leaves)
            new = unpack_state(self._modules[copy_index][0](inputs, pack_state(state)))
        return _join_state(new), partial(self._backpropagate_state, leaves, new)

    def _backpropagate_state(
        self, leaves: list[Tensor], new: tuple[Tensor, ...], d_new: Array
    ) -> tuple[Array, Array]:
        with torch.inference_mode(False):
            pairs = zip(new, self._split_state(d_new), strict=True)
            outputs, gradients = zip(*(p for p in pairs if p[0].requires_grad), strict=True)
            torch.autograd.backward(outputs, gradients)
        d_x, *d_old = (torch.zeros_like(x) if x.grad is None else x.grad for x in leaves)
        return d_x.numpy()[0], _join_state(d_old)

    def _split_state(self, state: Array) -> list[Tensor]:
        tensor = torch.from_numpy(state[None])
        if len(self._state_sizes) == 1:
            return [tensor]
        return [part.clone() for part in tensor.split(self._state_sizes, dim=1)]


def _join_state(tensors: Sequence[Tensor]) -> Array:
    state = torch.cat(list(tensors), dim=1) if len(tensors) > 1 else tensors[0]
    return state.numpy(force=True)[0]
