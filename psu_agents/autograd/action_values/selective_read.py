"""Two attention reads of a memory without weights: across lags, and across inputs."""

import torch
from torch import Tensor, nn

from psu_agents.autograd.action_values.layers import Fields, apply_affine
from psu_agents.core.action_values.spec import HIGH_PASS_RATE, NORM_EPSILON, READ_GAIN


def advance_delay_line(old: Fields, inputs: Tensor, mean: Tensor) -> Fields:
    """Shift in the inputs, minus their overall ``mean`` and their moving average."""
    averages = torch.lerp(old["averages"], inputs - mean, HIGH_PASS_RATE)
    line = torch.cat([(inputs - mean - averages)[..., None], old["delay_line"]], dim=-1)
    return {"averages": averages, "delay_line": line[..., :-1]}


def read_lags(weights: nn.Module, state: Fields, prior: Tensor) -> Tensor:
    """y_i = READ_GAIN Σ_l q_l x_i(t - l), where q ∝ prior * sinh(θ) has the norm 1.

    The logits θ = b + Σ_c g_c T[clock_c] choose the lag from the steps since the reset, and from
    those since each input changed. Like a softmax, sinh favors one lag. It is also signed, so the
    query can reach that lag whichever sign the later layers have given to the read.
    """
    table = weights.get_parameter("lag_table")
    gates = weights.get_parameter("clock_gates")
    rows = table[state["clocks"].clamp(max=table.shape[1] - 1).long()]
    logits = table[-1] + (gates.T * rows).sum(1)
    largest = logits.abs().amax(-1, keepdim=True).detach()
    query = prior * ((logits - largest).exp() - (-logits - largest).exp())
    query = query * (query.square().sum(-1, keepdim=True) + NORM_EPSILON).rsqrt()
    return READ_GAIN * (state["delay_line"] * query[:, None]).sum(-1)


def read_counts(weights: nn.Module, state: Fields, bin_count: int) -> Tensor:
    """y_n = Σ_i p_i [count_i = n], where p = softmax(W x + b) depends on the current inputs."""
    attention = apply_affine(weights.get_parameter("count_query"), state["inputs"]).softmax(-1)
    bins = state["counts"].clamp(0, bin_count - 1).floor()
    is_in_bin = bins[..., None] == torch.arange(bin_count, device=bins.device)
    return (attention[..., None] * is_in_bin).sum(1)
