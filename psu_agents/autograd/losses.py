"""The loss of each update rule."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from psu_agents.autograd.window import Window
from psu_agents.core.learner import RESET
from psu_agents.core.update_rule import UpdateRule


def compute_td0_loss(window: Window) -> Tensor:
    """½ Σ μ (Z - y)² of one step. SGD on it gives the thesis's equations 2.8 and 2.9."""
    target, weight, _ = window.td_targets[0]
    return 0.5 * (weight * (target - window.network.outputs(window.states[0])) ** 2).sum()


def compute_window_loss(window: Window, rule: UpdateRule, loss_weights: Tensor) -> Tensor:
    """½ Σ μ (G - y)² over a window, or the cross-entropy for sigmoid heads if ``rule`` says so."""
    outputs = window.network.outputs(torch.cat(window.states[:-1]))
    logits = torch.cat(window.logits[:-1])
    targets, weights, discounts = torch.stack(window.td_targets, dim=1)
    continues = discounts.new_tensor([[index != RESET] for index in window.action_indices[1:]])
    decays = rule.td_lambda * discounts * continues
    returns = compute_lambda_returns(targets, outputs.detach(), weights, decays)
    losses = 0.5 * (returns - outputs) ** 2
    if rule.uses_cross_entropy:
        entropies = binary_cross_entropy_with_logits(logits, returns, reduction="none")
        losses = torch.where(window.network.is_linear, losses, entropies)
    return (weights * loss_weights * losses).sum()


def compute_lambda_returns(
    targets: Tensor, outputs: Tensor, weights: Tensor, decays: Tensor
) -> Tensor:
    """G_t = Z_t + λ γ_t min(1, μ_{t+1}) (G_{t+1} - y_{t+1}), as in Retrace (Munos et al., 2016).

    ``decays`` is λ γ_t, and the recursion ends with the window.
    """
    returns = targets.clone()
    for t in reversed(range(len(targets) - 1)):
        returns[t] += decays[t] * weights[t + 1].clamp(max=1) * (returns[t + 1] - outputs[t + 1])
    return returns
