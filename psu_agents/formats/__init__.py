"""Saved agents and stored runs: their schemas, their migrations, and atomic writes."""
