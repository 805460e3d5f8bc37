"""Adam or SGD on a network's weights, and their Polyak average."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from psu_agents.autograd.network import Network, convert_to_array
from psu_agents.core.layers import SKIP_LR_MULTIPLIER
from psu_agents.core.saved_state import WeightState
from psu_agents.core.schedule import Schedule, compute_averaging_rate, compute_step_size
from psu_agents.core.update_rule import ADAM_BETAS, ADAM_EPSILON, UpdateRule


class Optimizer:
    """Weights that a loss does not use get no gradient, so they and their moments stay."""

    def __init__(self, network: Network, rule: UpdateRule) -> None:
        self._network = network
        self._rule = rule
        self.averaged_network = network
        if rule.polyak_fraction:
            self.averaged_network = copy.deepcopy(network).requires_grad_(False)
        self._parameters = dict(network.named_parameters())
        self._update_counts = dict.fromkeys(self._parameters, 0)
        groups = [self._create_group(name, layer) for name, layer in network.named_children()]
        self._optimizer = (
            torch.optim.Adam(groups, rule.step_size, ADAM_BETAS, ADAM_EPSILON)
            if rule.uses_adam
            else torch.optim.SGD(groups, rule.step_size)
        )

    def minimize_loss(self, loss: Tensor, schedule: Schedule) -> None:
        """Take one step on ``loss``, and update the average."""
        for group in self._optimizer.param_groups:
            group["lr"] = group["lr_multiplier"] * float(compute_step_size(self._rule, schedule))
        self._optimizer.zero_grad()
        loss.backward()
        self._apply_gradients()
        for name, parameter in self._parameters.items():
            if parameter.grad is None:
                continue
            self._update_counts[name] += 1
            if self._rule.polyak_fraction:
                rate = compute_averaging_rate(self._rule, schedule, self._update_counts[name])
                self.averaged_network.get_parameter(name).lerp_(parameter.detach(), rate)

    def export_weights(self) -> dict[str, WeightState]:
        """A custom module's buffers are included, without optimizer state."""
        rule = self._rule
        weights = {}
        averages = self.averaged_network.get_weights() if rule.polyak_fraction else {}
        for name, value in self._network.get_weights().items():
            weight = WeightState(value, averages.get(name))
            parameter = self._parameters.get(name)
            if parameter is not None and rule.uses_bptt:
                weight = weight._replace(update_count=np.array(self._update_counts[name]))
            if parameter is not None and rule.uses_adam:
                moments = self._optimizer.state.get(parameter, {})
                zeros = torch.zeros_like(parameter)
                weight = weight._replace(
                    adam_mean=convert_to_array(moments.get("exp_avg", zeros)),
                    adam_square=convert_to_array(moments.get("exp_avg_sq", zeros)),
                )
            weights[name] = weight
        return weights

    def load_weights(self, weights: dict[str, WeightState]) -> None:
        self._network.set_weights({name: weight.value for name, weight in weights.items()})
        if self._rule.polyak_fraction:
            averages = {name: weight.average_or_value for name, weight in weights.items()}
            self.averaged_network.set_weights(averages)
        for name in self._parameters.keys() & weights.keys():
            parameter = self._parameters[name]
            weight = weights[name]
            self._update_counts[name] = update_count = int(weight.update_count or 0)
            if self._rule.uses_adam and update_count:
                self._optimizer.state[parameter] = {
                    "exp_avg": parameter.new_tensor(weight.adam_mean),
                    "exp_avg_sq": parameter.new_tensor(weight.adam_square),
                    "step": torch.tensor(float(update_count)),
                }

    def _create_group(self, name: str, layer: nn.Module) -> dict[str, Any]:
        rule = self._rule
        output_multipliers = {
            "heads": rule.head_lr_multiplier,
            "skip": rule.head_lr_multiplier * SKIP_LR_MULTIPLIER,
        }
        memory = self._network.architecture.memory
        memory_multipliers = {memory.weight_prefix: memory.lr_multiplier} if memory else {}
        has_limit = rule.uses_adam and rule.max_update_ratio < np.inf
        return {
            "params": layer.parameters(),
            "lr_multiplier": (output_multipliers | memory_multipliers).get(name, 1),
            "is_clipped": has_limit and name not in output_multipliers,
            "decay": 0.0 if name in ("cells", "skip") else rule.weight_decay,
        }

    @torch.no_grad()
    def _apply_gradients(self) -> None:
        """Step, clip each weight's change to lr * max_update_ratio, and apply weight decay.

        After many small gradients Adam's second moment is near 0, so an update can far exceed lr.
        The output layer is not clipped, because clipping rare large TD errors biases predictions.
        """
        previous_values = [
            (parameter, parameter.clone(), group)
            for group in self._optimizer.param_groups
            for parameter in group["params"]
            if (group["is_clipped"] or group["decay"]) and parameter.grad is not None
        ]
        self._optimizer.step()
        for parameter, previous, group in previous_values:
            if group["is_clipped"]:
                max_change = group["lr"] * self._rule.max_update_ratio
                parameter.clamp_(previous - max_change, previous + max_change)
            if group["decay"]:
                parameter.sub_(previous, alpha=group["lr"] * group["decay"])
