"""The action-value network as data. ``docs/policy-memory.md`` has its equations."""
