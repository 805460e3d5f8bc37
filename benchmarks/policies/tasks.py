"""The tasks, each with its training preset and its published return."""

from math import nan
from typing import Any, NamedTuple

_COMMON = {"n_steps": 128, "batch_size": 512, "n_epochs": 8, "ent_coef": 0.01}
PPO_PRESETS: dict[str, dict[str, Any]] = {
    "short_horizon": _COMMON | {"gamma": 0.95, "gae_lambda": 0.8, "initial_learning_rate": 2e-3},
    "long_horizon": _COMMON | {"gamma": 0.99, "gae_lambda": 0.9, "initial_learning_rate": 1e-3},
    "continuous": {"n_steps": 256, "batch_size": 256, "n_epochs": 8, "initial_learning_rate": 5e-4},
    "default": {},
}
"""For immediate rewards, for delayed rewards, for MuJoCo, and SB3's defaults."""

OFF_POLICY_PRESETS: dict[str, dict[str, Any]] = {
    "DQN": {"train_freq": 1, "gradient_steps": 2, "buffer_size": 200_000},
    "SAC": {"gradient_steps": 2, "buffer_size": 200_000},
}
"""SB3's defaults, with one gradient step per four environment steps."""

PRESETS = PPO_PRESETS | OFF_POLICY_PRESETS


class Task(NamedTuple):
    env_id: str
    preset: str = "short_horizon"
    published_return: float = nan
    size: int | None = None

    @property
    def name(self) -> str:
        name = self.env_id.rpartition(":")[2].removeprefix("popgym-").removesuffix("-v0")
        return f"{name} of {self.size}" if self.size else name


_FAMILIES = {
    "Autoencode": ("short_horizon", -0.283, -0.42, -0.448),
    "Battleship": ("short_horizon", -0.226, nan, nan),
    "Concentration": ("short_horizon", 0.253, -0.157, nan),
    "CountRecall": ("short_horizon", 0.509, -0.519, -0.47),
    "HigherLower": ("short_horizon", 0.529, 0.513, 0.509),
    "MineSweeper": ("short_horizon", 0.693, 0.018, nan),
    "MultiarmedBandit": ("long_horizon", 0.631, 0.598, 0.574),
    "NoisyPositionOnlyCartPole": ("long_horizon", 0.995, 0.659, 0.404),
    "NoisyPositionOnlyPendulum": ("long_horizon", 0.894, nan, nan),
    "PositionOnlyCartPole": ("long_horizon", 1.0, 1.0, 1.0),
    "PositionOnlyPendulum": ("long_horizon", 0.913, nan, nan),
    "RepeatFirst": ("short_horizon", 1.0, 1.0, 0.969),
    "RepeatPrevious": ("short_horizon", 1.0, 0.789, 0.191),
    "VelocityOnlyCartpole": ("long_horizon", nan, nan, nan),
}
"""The PPO preset, and the published return at each level: the best of 13 models after 15M steps
(Morad et al., POPGym, Table 3, taken second-hand)."""

POPGYM = {
    family + level: Task(f"popgym:popgym-{family}{level}-v0", preset, published_return)
    for family, (preset, *returns) in _FAMILIES.items()
    for level, published_return in zip(("Easy", "Medium", "Hard"), returns, strict=True)
}

BASELINE_TASKS = (
    "RepeatPreviousMedium",
    "RepeatPreviousHard",
    "RepeatFirstHard",
    "CountRecallEasy",
    "CountRecallMedium",
    "AutoencodeEasy",
    "HigherLowerEasy",
    "MineSweeperEasy",
    "MultiarmedBanditEasy",
    "PositionOnlyCartPoleHard",
    "NoisyPositionOnlyCartPoleHard",
    "PositionOnlyPendulumEasy",
)
WRAPPER_TASKS = (
    "RepeatPreviousHard",
    "HigherLowerEasy",
    "PositionOnlyCartPoleHard",
    "PositionOnlyPendulumEasy",
)

ABLATION_TASKS = (
    "AutoencodeEasy",
    "CountRecallHard",
    "BattleshipEasy",
    "HigherLowerEasy",
    "NoisyPositionOnlyCartPoleMedium",
)


def _make_own_task(name: str, preset: str = "short_horizon") -> Task:
    return Task(f"benchmarks.policies.environments:{name}-v0", preset)


VARIANTS = [
    _make_own_task(name)
    for name in (
        "ReverseCopy",
        "CountRecallEasyWithSensor",
        "RepeatFirstHardWithSensor",
        "RepeatPreviousHardAsBox",
    )
]
MUJOCO = [
    _make_own_task(name, "continuous")
    for name in ("HopperFull", "HopperPositions", "HalfCheetahVelocities")
]
GOAL = Task("ringcompass_envs:CompassWorld-Goal-v0")
CARTPOLE = Task("popgym:popgym-PositionOnlyCartPoleHard-v0", "default")
MINIGRID = _make_own_task("MemoryS9", "long_horizon")
SYMBOLS = Task("popgym:popgym-RepeatPreviousEasy-v0")
PICTURES = _make_own_task("PictureRecall")
MINIGRID_RGB = _make_own_task("MiniGridRGB", "long_horizon")
BANDITS = [
    _make_own_task(name, "long_horizon")
    for name in ("RewardOnlyBandit", "RewardOnlyBanditWithReward")
]
MAZE = Task("ringcompass_envs:TMaze-v0", "long_horizon", size=50)
OFF_POLICY_STEPS = {
    Task("popgym:popgym-RepeatPreviousEasy-v0", "DQN"): 100_000,
    Task("popgym:popgym-PositionOnlyPendulumEasy-v0", "SAC"): 60_000,
}
