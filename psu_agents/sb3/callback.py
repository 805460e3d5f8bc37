"""A stable-baselines3 callback that logs the predictor's score."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from psu_agents.experiments.result import compute_overall_ratio
from psu_agents.experiments.return_score import ReturnScorer
from psu_agents.experiments.rollouts import RolloutChunk, TransitionBatch
from psu_agents.experiments.running import MAX_STEPS
from psu_agents.sb3.algorithms import MemoryMixin
from psu_agents.sb3.vec_env import PSUVecEnv
from psu_agents.streams import Streams
from ringcompass_envs.arguments import parse_integer


class PSUScoreCallback(BaseCallback):
    """Logs ``predictor/score``: the error against empirical returns, relative to a constant's.

    Under 1 is better than the best constant. ``predictor/reward_score`` is the same for the
    questions about the reward, which are those that a policy needs most.

    Args:
        every: the number of steps, summed over sub-environments, that each score covers.

    Attributes:
        scores: the latest scores, by name.
    """

    def __init__(self, every: int = 4096) -> None:
        super().__init__()
        self._score_interval = parse_integer("every", every, 1)
        self.scores: dict[str, float] = {}

    def _on_training_start(self) -> None:
        has_memory = isinstance(self.model, MemoryMixin)
        envs = self.model.memory_env if has_memory else None  # type: ignore[attr-defined]
        envs = envs or unwrap_vec_wrapper(self.training_env, PSUVecEnv)
        if envs is None:
            raise ValueError("PSUScoreCallback needs a model with a memory, or a PSUVecEnv")
        evaluator = envs.agent.predictor.encoder.evaluator
        self._steps_since_score = 0
        self._scorer = ReturnScorer(evaluator.questions, MAX_STEPS, envs.num_envs)
        self._reward_questions = evaluator.find_reward_questions()
        self._pending_steps: list[tuple[np.ndarray, ...]] = []
        self._step_hooks = envs.step_hooks
        # An interrupted ``learn`` leaves the hook registered.
        self._step_hooks[:] = {*self._step_hooks} - {self._record_step}
        self._step_hooks.append(self._record_step)

    def _record_step(self, streams: Streams) -> None:
        transitions = TransitionBatch.from_rows(
            streams.rows, streams.last_transitions, streams.terms, range(len(streams))
        )
        self._pending_steps.append((streams.last_predictions.copy(), *transitions))
        if len(self._pending_steps) * streams.last_predictions.size > 2**16:
            self._flush_steps()

    def _flush_steps(self) -> None:
        if self._pending_steps:
            predictions, *transitions = map(np.concatenate, zip(*self._pending_steps, strict=True))
            self._scorer.add_chunk(
                RolloutChunk(predictions, transitions=TransitionBatch(*transitions))
            )
            self._pending_steps.clear()

    def _on_step(self) -> bool:
        self._steps_since_score += self.training_env.num_envs
        if self._steps_since_score >= self._score_interval:
            self._flush_steps()
            errors, constant_errors = self._scorer.pop_errors()
            self._steps_since_score = 0
            selected = self._reward_questions
            self.scores = {
                "score": compute_overall_ratio(errors, constant_errors),
                "reward_score": compute_overall_ratio(errors[selected], constant_errors[selected]),
            }
        return True

    def _on_rollout_end(self) -> None:
        for name, score in self.scores.items():
            self.logger.record(f"predictor/{name}", score)

    def _on_training_end(self) -> None:
        self._step_hooks.remove(self._record_step)
