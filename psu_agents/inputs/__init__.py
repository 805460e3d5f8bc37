"""Spaces → raw rows → checked blocks, and what an agent can tell from an environment."""
