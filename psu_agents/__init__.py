"""Online learners of predictions for any Gymnasium environment."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ringcompass_envs import Observation, Question, Questions, Reward, Signal, Transitions

if TYPE_CHECKING:
    from psu_agents.agent import Agent, PredictionAgent, make_agent
    from psu_agents.autograd.custom_cell import check_cell
    from psu_agents.autograd.custom_modules import check_memory
    from psu_agents.core.errors import DivergenceError
    from psu_agents.experiments.animation import draw_episode
    from psu_agents.experiments.predictions import plot_predictions
    from psu_agents.experiments.result import Result
    from psu_agents.experiments.run_store import RunStore, hash_code
    from psu_agents.experiments.running import run
    from psu_agents.experiments.sweeps.planning import Sweep
    from psu_agents.experiments.sweeps.running import run_sweep
    from psu_agents.experiments.sweeps.tables import SweepResults, load_results
    from psu_agents.inputs.questions import default_questions
    from psu_agents.policy.reward_wrapper import AppendReward
    from psu_agents.policy.vector_wrapper import PSUVectorObservation
    from psu_agents.saving import load_agent
    from psu_agents.streams import Streams
    from psu_agents.table_prediction import predict_table
    from psu_agents.wrapper import PSUObservation

__all__ = [
    "Agent",
    "AppendReward",
    "DivergenceError",
    "Observation",
    "PSUObservation",
    "PSUVectorObservation",
    "PredictionAgent",
    "Question",
    "Questions",
    "Result",
    "Reward",
    "RunStore",
    "Signal",
    "Streams",
    "Sweep",
    "SweepResults",
    "Transitions",
    "check_cell",
    "check_memory",
    "default_questions",
    "draw_episode",
    "hash_code",
    "load_agent",
    "load_results",
    "make_agent",
    "plot_predictions",
    "predict_table",
    "run",
    "run_sweep",
]

# Numba, torch, pandas and Matplotlib are slow to import, so each name is loaded on first use.
_HOMES = {
    "agent": ("Agent", "PredictionAgent", "make_agent"),
    "inputs.questions": ("default_questions",),
    "experiments.animation": ("draw_episode",),
    "experiments.predictions": ("plot_predictions",),
    "experiments.result": ("Result",),
    "experiments.run_store": ("RunStore", "hash_code"),
    "experiments.running": ("run",),
    "experiments.sweeps.planning": ("Sweep",),
    "experiments.sweeps.running": ("run_sweep",),
    "experiments.sweeps.tables": ("SweepResults", "load_results"),
    "core.errors": ("DivergenceError",),
    "autograd.custom_cell": ("check_cell",),
    "autograd.custom_modules": ("check_memory",),
    "policy.reward_wrapper": ("AppendReward",),
    "policy.vector_wrapper": ("PSUVectorObservation",),
    "saving": ("load_agent",),
    "streams": ("Streams",),
    "table_prediction": ("predict_table",),
    "wrapper": ("PSUObservation",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
