"""``run``, which steps an agent on an environment and scores its predictions."""

import secrets
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from tqdm.auto import tqdm

from psu_agents.agent import Agent, PredictionAgent
from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.experiments.oracle_score import Groups, OracleScorer
from psu_agents.experiments.oracles import find_oracle
from psu_agents.experiments.result import UNSCORED_MESSAGE, Result
from psu_agents.experiments.return_score import ReturnScorer
from psu_agents.experiments.rollouts import RolloutChunk, iter_rollout_chunks
from psu_agents.experiments.tabular_rollout import RunLength
from psu_agents.inputs.columns import get_timestamp
from psu_agents.inputs.environments import (
    Env,
    check_agent_spaces,
    check_single_env,
    find_world,
    get_spaces,
    get_sub_envs,
)
from psu_agents.inputs.table_envs import (
    check_question_columns,
    count_table_steps,
    get_table_indexes,
    select_columns,
)
from ringcompass_envs import Questions
from ringcompass_envs.arguments import parse_integer

MAX_STEPS = 10**10


def run(
    agent: PredictionAgent,
    env: Env,
    steps: int | float | str | None = None,
    *,
    seed: int | None = None,
    policy: Any = None,
    groups: Groups | None = None,
    progress: bool = False,
    callback: Callable[[Result], Any] | None = None,
    every: int | float | str = 10_000,
) -> Result:
    """Let an agent learn on an environment, from a reset, and score its predictions.

    Args:
        env: one environment, or a vector whose sub-environments become ``agent.streams``.
        steps: summed over sub-environments; by default the environment's full run, or else
            100,000. On a ``Series`` it is at most one pass, so that each row is scored once.
        seed: of the environment and the actions; by default a random one, which is recorded.
        policy: probabilities, "uniform", or a function from one observation to an action or to
            probabilities. By default the world's behaviour, or else uniform.
        groups: names of questions, by group, to score against the oracle separately.
        progress: show a progress bar.
        callback: is called with the partial result, when the agent has taken exactly that result's
            steps. If it returns False, the run stops with that result.
        every: the number of steps between calls of ``callback``.

    >>> import gymnasium as gym
    >>> from psu_agents import make_agent
    >>> env = gym.make("RingWorld-R6-v0")
    >>> result = run(make_agent(env, seed=0), env, steps=20_000, seed=0)
    >>> len(result.errors), result.accuracy < 0.01
    (20, True)
    """
    env = _match_env(agent, env)
    steps = resolve_step_count(env, steps)
    seed = secrets.randbits(32) if seed is None else parse_integer("seed", seed)
    callback_interval = steps if callback is None else parse_integer("every", every, 1)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of the result so far, not {callback!r}")
    start_time = time.perf_counter()
    questions = Questions(agent.questions)
    behaviour = BehaviourPolicy(env, policy, seed)
    if getattr(agent, "learning", True):
        questions.check_coverage(behaviour.action_probs)
    num_envs = env.num_envs if isinstance(env, VectorEnv) else 1
    oracle = find_oracle(env, questions, behaviour)
    scorer = _create_scorer(questions, groups, steps, num_envs, oracle is not None)
    world = find_world(get_sub_envs(env))
    completed_steps = 0
    next_callback_step = callback_interval
    table_indexes = get_table_indexes(env)

    def build_result(metrics: dict[str, Any]) -> Result:
        config = getattr(agent, "config", None)
        early = world.world.early if world else 0.1
        seconds = time.perf_counter() - start_time
        return Result(completed_steps, seed, seconds, config, early=early, **metrics)

    chunks = iter_rollout_chunks(
        agent, env, behaviour, RunLength(steps, callback_interval), seed, oracle
    )
    with closing(chunks):
        for chunk in _show_progress(chunks, steps) if progress else chunks:
            if chunk.transitions and isinstance(scorer, OracleScorer):  # no info["gvf_values"]
                scorer = _create_scorer(questions, groups, steps, num_envs, False)
            scorer.add_chunk(chunk)
            completed_steps += len(chunk.predictions)
            if isinstance(agent, Agent) and not isinstance(env, VectorEnv):
                agent.last_timestamp = (
                    get_timestamp(table_indexes[0], completed_steps) if table_indexes else None
                )
            if callback and completed_steps >= next_callback_step:
                next_callback_step = (completed_steps // callback_interval + 1) * callback_interval
                partial_result = build_result(scorer.compute_metrics(is_final=False))
                should_continue = callback(partial_result)
                if isinstance(should_continue, bool | np.bool_) and not should_continue:
                    return partial_result
    result = build_result(scorer.compute_metrics(is_final=True))
    if result.errors is None and np.isnan(result.curve[-1]):
        warnings.warn(UNSCORED_MESSAGE, stacklevel=2)
    return result


def resolve_step_count(env: Env, steps: int | float | str | None) -> int:
    """Return the number of steps that ``run(agent, env, steps)`` takes."""
    table_steps = count_table_steps(env)
    if steps is None:
        steps = table_steps or env.metadata.get("full_run", 100_000)
    requested = parse_integer("steps", steps, 1, MAX_STEPS)
    if table_steps is None or requested <= table_steps:
        return requested
    warnings.warn(
        f"steps={requested:,} is past the table's last row. Each row is scored once, so the run "
        f"has {table_steps:,} steps.",
        stacklevel=3,
    )
    return table_steps


def _create_scorer(
    questions: Questions, groups: Groups | None, steps: int, num_envs: int, has_oracle: bool
) -> OracleScorer | ReturnScorer:
    if has_oracle:
        return OracleScorer(questions, groups or {}, steps, num_envs)
    if groups:
        raise ValueError("groups= needs the oracle; result.return_errors scores each question")
    return ReturnScorer(questions, steps, num_envs)


def _match_env(agent: Any, env: Any) -> Env:
    """Check that ``agent`` fits ``env``, and return ``env`` with the agent's column order."""
    if not isinstance(agent, PredictionAgent):
        raise TypeError(
            f"run(agent, env) needs an agent with reset, step and questions, not {agent!r}; "
            "make_agent(env) gives one"
        )
    get_spaces(env)
    if isinstance(agent, Agent):
        env = select_columns(env, agent.column_names, agent.questions)
        check_agent_spaces(agent, env)
    else:
        check_single_env(env, "An agent of your own follows one stream; use gym.make(…).")
        check_question_columns(Questions(agent.questions), env)
    return env


def _show_progress(chunks: Iterator[RolloutChunk], steps: int) -> Iterator[RolloutChunk]:
    with tqdm(total=steps, unit=" steps", unit_scale=True) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk.predictions))
