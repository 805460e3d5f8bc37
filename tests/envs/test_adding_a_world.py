"""The recipe of docs/adding-a-world.md for a world that ships with the package."""

import re
import sys

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from support import ROOT

import ringcompass_envs
from ringcompass_envs import WorldVectorEnv, worlds


def test_one_file_and_one_registration_give_make_and_make_vec(tmp_path, monkeypatch):
    page = (ROOT / "docs/adding-a-world.md").read_text("utf-8")
    module_source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    registration = re.search(r"`(_register_world\(.*?)`", page)[1]
    (tmp_path / "corridor.py").write_text(module_source, "utf-8")
    monkeypatch.setattr(worlds, "__path__", [*worlds.__path__, str(tmp_path)])
    monkeypatch.delitem(gym.registry, "Corridor-v0", raising=False)
    exec(registration, vars(ringcompass_envs))
    try:
        native = gym.make_vec("Corridor-v0", 3, size=4)
        sync = gym.make_vec("Corridor-v0", 3, "sync", size=4)
        assert isinstance(native, WorldVectorEnv)
        assert data_equivalence(native.reset(seed=0), sync.reset(seed=0))
        assert data_equivalence(native.step([0, 1, 1]), sync.step([0, 1, 1]))
        assert gym.make_vec(EnvSpec.from_json(native.spec.to_json())).num_envs == 3
    finally:
        del gym.registry["Corridor-v0"]
        sys.modules.pop("ringcompass_envs.worlds.corridor", None)
