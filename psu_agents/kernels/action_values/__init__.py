"""The action-value network on SIMD vectors. ``autograd/action_values/`` defines it."""
