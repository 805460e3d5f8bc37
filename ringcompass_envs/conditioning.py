"""Trace conditioning (Rafiee et al., "From eye-blinks to state construction")."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer
from ringcompass_envs.canvas import STRIP_CHART_STEPS, draw_strip_chart
from ringcompass_envs.env import Info, check_render_mode, parse_action
from ringcompass_envs.questions import Question, Questions
from ringcompass_envs.signals import Observation

US, CS = range(2)
US_STEPS = 2
CS_STEPS = 4
DISTRACTOR_STEPS = 4
INTERTRIAL_INTERVALS = np.arange(80, 121)
MAX_INTERVAL = 10_000
MAX_DISTRACTORS = 4000


class TraceConditioning(gym.Env[NDArray[np.float32], Any]):
    """A conditioned stimulus (CS) predicts an unconditioned one (US) long after the CS has ended.

    Actions: one. Observation: [US, CS, distractors], each 0 or 1. An episode opens with a CS, and
    never ends. The question is the sum of the US at the discount 1 - 1 / ``interval``, and
    ``info["gvf_values"]`` is its exact expectation, given all that has been observed.

    Args:
        interval: a US starts this many steps after its CS does, ± one third. The next CS
            starts 80 to 120 steps after that.
        distractors: number d = 1, 2, … starts with probability 0.1 / d on each step when it is off.
        render_mode: ``"rgb_array"`` for a strip chart of recent observations.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": 10,
        "full_run": 500_000,
    }

    def __init__(
        self, interval: int = 30, distractors: int = 10, render_mode: str | None = None
    ) -> None:
        interval = parse_integer("interval", interval, 1, MAX_INTERVAL)
        distractors = parse_integer("distractors", distractors, 0, MAX_DISTRACTORS)
        self.render_mode = check_render_mode(render_mode, self.metadata["render_modes"])
        self.observation_space = gym.spaces.Box(0, 1, (2 + distractors,), np.float32)
        self.action_space = gym.spaces.Discrete(1)
        self._discount = 1 - 1 / interval
        self._intervals = np.arange(interval - interval // 3, interval + interval // 3 + 1)
        self._values_before_us, self._values_after_us = _compute_values(
            self._intervals, self._discount
        )
        self._onset_probabilities = 0.1 / np.arange(1, distractors + 1)
        self._recent_observations: deque[NDArray[np.float32]] = deque(maxlen=STRIP_CHART_STEPS)

    @property
    def questions(self) -> Questions:
        return Questions(Question("US", Observation(US), self._discount))

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[NDArray[np.float32], Info]:
        super().reset(seed=seed)
        self._onsets = self.np_random.geometric(self._onset_probabilities) - 1
        self._recent_observations.clear()
        self._begin_trial()
        return self._observe_step()

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, Info]:
        if not self._recent_observations:
            raise ResetNeeded("call reset before the first step")
        parse_action(action, 1)
        self._trial_step += 1
        if self._trial_step == len(self._trial_observations):
            self._begin_trial()
        observation, info = self._observe_step()
        return observation, 0.0, False, False, info

    def render(self) -> Any:
        return draw_strip_chart(np.array(self._recent_observations)) if self.render_mode else None

    def _observe_step(self) -> tuple[NDArray[np.float32], Info]:
        observation = self._trial_observations[self._trial_step]
        self._recent_observations.append(observation)
        return observation.copy(), {"gvf_values": self._trial_values[self._trial_step].copy()}

    def _begin_trial(self) -> None:
        """Sample all steps up to the next CS."""
        us_onset = self.np_random.choice(self._intervals)
        intertrial_interval = self.np_random.choice(INTERTRIAL_INTERVALS)
        trial_length = us_onset + intertrial_interval
        self._trial_step = 0
        self._trial_values = np.concatenate(
            [self._values_before_us[:us_onset], self._values_after_us[:intertrial_interval]]
        )[:, None]
        shape = (trial_length, 2 + len(self._onset_probabilities))
        self._trial_observations = np.zeros(shape, np.float32)
        self._trial_observations[:CS_STEPS, CS] = 1
        self._trial_observations[us_onset : us_onset + US_STEPS, US] = 1
        while (finished := self._activate_distractors()).size:
            delays = self.np_random.geometric(self._onset_probabilities[finished])
            self._onsets[finished] += DISTRACTOR_STEPS + delays
        self._onsets -= trial_length

    def _activate_distractors(self) -> NDArray[np.intp]:
        """Write each distractor's next pulse into the trial. Return those that end in it."""
        trial_length = len(self._trial_observations)
        active = np.flatnonzero(self._onsets < trial_length)
        steps = self._onsets[active, None] + np.arange(DISTRACTOR_STEPS)
        self._trial_observations[steps.clip(0, trial_length - 1), 2 + active[:, None]] = 1
        return active[steps[:, -1] < trial_length]


def _compute_values(intervals: NDArray[np.int64], discount: float) -> tuple[NDArray, NDArray]:
    """Return the expected return by step since the CS onset, and by step since the US onset.

    Trials are a renewal process. With γ the discount, the return whose first step is a US onset is
    G = 1 + γ + E[γ^interval] E[γ^intertrial interval] G.
    """
    discount_to_us = (discount**intervals).mean()
    discount_to_cs = (discount**INTERTRIAL_INTERVALS).mean()
    us_return = (1 + discount) / (1 - discount_to_us * discount_to_cs)
    before_us = us_return * _compute_expected_discounts(intervals, discount)
    after_us = (
        us_return * discount_to_us * _compute_expected_discounts(INTERTRIAL_INTERVALS, discount)
    )
    after_us[0] += 1  # the second step of the US
    return before_us, after_us


def _compute_expected_discounts(times: NDArray[np.int64], discount: float) -> NDArray[np.float64]:
    """Return E[discount^(T - t - 1) | T > t] for each t, for T uniform on the range ``times``."""
    means = np.zeros(times[-1] + 1)
    for t in reversed(range(times[-1])):
        hazard = 1 / (times[-1] - t) if t + 1 >= times[0] else 0
        means[t] = hazard + (1 - hazard) * discount * means[t + 1]
    return means[:-1]
