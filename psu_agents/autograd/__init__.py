"""The definition of every learner, in torch.

Importing this package lets the small functions of ``core`` take tensors.
"""

import torch

from psu_agents.core import elementwise

elementwise.where.register(torch.Tensor, torch.where)
elementwise.minimum.register(torch.Tensor, lambda x, y: x.clamp(max=y))
elementwise.maximum.register(torch.Tensor, lambda x, y: x.clamp(min=y))
elementwise.sqrt.register(torch.Tensor, torch.sqrt)
