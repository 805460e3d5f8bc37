"""A reader of Cassandra's format for POMDPs (pomdp.org/code/pomdp-file-spec.html)."""

from ringcompass_envs.cassandra.model import read_pomdp

__all__ = ["read_pomdp"]
