"""World × questions → exact answers, by sparse linear solves."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer, parse_probabilities
from ringcompass_envs.outcomes import NO_SYMBOL, Floats, Indices, check_outcome_count
from ringcompass_envs.questions import Question, Questions, compute_td_target, prefix_errors
from ringcompass_envs.signals import Transitions
from ringcompass_envs.terms import DISCOUNT, GVFEvaluator, add_feature, is_invalid_discount
from ringcompass_envs.world import World

MAX_ANSWERS = 100_000_000


class _Graph(NamedTuple):
    """The transition graph, with an edge for each outcome."""

    source: Indices
    target: Indices
    probability: Floats


def solve(
    world: World,
    questions: Iterable[Question] | None = None,
    behaviour: Sequence[float] | None = None,
) -> Floats:
    """Return each question's answer in each state, as ``[states, questions]``; 0 if terminal.

    The answers solve the Bellman equation v(s) = E[Z | s] under the question's policy, where Z is
    the TD target of ``Question`` (thesis, equations 2.1 and 2.2).

    ``questions`` and ``behaviour`` default to the world's. In a stochastic world, a function in a
    question may read the previous observation, which the state does not determine. The answers are
    then ``[last symbol, states, questions]``, with the all-zero observation last.
    """
    questions = world.questions if questions is None else Questions(questions)
    outcomes = world.outcomes
    reads_last_symbol = (
        world.is_stochastic and GVFEvaluator(questions, *world.make_spaces()).functions
    )
    shape: tuple[int, ...] = (outcomes.state_count,)
    if reads_last_symbol:
        shape = (outcomes.symbol_count + 1, *shape)
    state_count = prod(shape)
    if state_count * len(questions) > MAX_ANSWERS:
        raise ValueError(
            f"{state_count:,} states × {len(questions):,} questions exceeds the limit of "
            f"{MAX_ANSWERS:,} answers; use a smaller size or fewer questions"
        )
    behaviour_probabilities = parse_probabilities(
        "behaviour", world.behaviour if behaviour is None else behaviour, outcomes.action_count
    )
    build_graph = _build_augmented_graph if reads_last_symbol else _build_graph
    graph, steps, step_indices = build_graph(world)
    cumulants, discounts, policies = evaluate_terms(world, questions, steps)
    follows_behaviour = [question.follows_behaviour for question in questions]
    policies[follows_behaviour] = behaviour_probabilities[steps.action]
    has_successor = np.bincount(graph.source, minlength=state_count) > 0

    def get_chain_key(index: int) -> tuple[bytes, bytes]:
        return policies[index].tobytes(), (~steps.terminated * discounts[index]).tobytes()

    @lru_cache(maxsize=4)
    def build_chain(policy: bytes, discount: bytes) -> _MarkovChain:
        per_edge = (np.frombuffer(per_step)[step_indices] for per_step in (policy, discount))
        return _MarkovChain(graph, state_count, *per_edge)

    answers = np.zeros((len(questions), state_count))
    parents = questions.parents
    for index in _order_questions(questions, map(get_chain_key, range(len(questions)))):
        rewards = cumulants[index][step_indices]
        if parents[index] >= 0:  # a terminal state's answers are 0
            parent_answers = answers[parents[index]][graph.target]
            rewards = compute_td_target(rewards, discounts[index][step_indices], 0, parent_answers)
        with prefix_errors(questions[index].name):
            values = build_chain(*get_chain_key(index)).compute_values(rewards)
            answers[index] = _clip_to_bounds(values, questions[index].bounds, has_successor)
    return np.ascontiguousarray(answers.T).reshape(*shape, -1)


def _order_questions(questions: Questions, chain_keys: Iterable[tuple[bytes, bytes]]) -> list[int]:
    """Order the questions by depth under ``then``, and group those that share a Markov chain."""
    first_indices: dict[int, int] = {}
    groups = [first_indices.setdefault(hash(key), index) for index, key in enumerate(chain_keys)]
    parents = questions.parents
    depths = [0] * len(questions)
    for index in questions.sort_topologically():
        if parents[index] >= 0:
            depths[index] = depths[parents[index]] + 1
    return np.lexsort((groups, depths)).tolist()


def _build_graph(world: World) -> tuple[_Graph, Transitions, Indices]:
    """Return the graph, its distinct steps, and the index of each edge's step."""
    outcomes = world.outcomes
    return _Graph(
        outcomes.state, outcomes.next_state, outcomes.probability
    ), *world.find_distinct_steps()


def _build_augmented_graph(world: World) -> tuple[_Graph, Transitions, Indices]:
    """Like ``_build_graph``, over the reachable pairs of last symbol and state."""
    outcomes = world.outcomes
    state_count = outcomes.state_count
    is_reachable = np.zeros((outcomes.symbol_count + 1, state_count), bool)
    is_reachable[outcomes.symbol, outcomes.next_state] = True
    is_reachable[outcomes.first_symbols, np.arange(state_count)] = True
    check_outcome_count(is_reachable.sum(axis=0)[outcomes.state].sum())
    outcomes_by_symbol = [np.flatnonzero(row[outcomes.state]) for row in is_reachable]
    selected = np.concatenate(outcomes_by_symbol)
    last_symbols = np.repeat(range(len(is_reachable)), [*map(len, outcomes_by_symbol)])
    source = last_symbols * state_count + outcomes.state[selected]
    target = outcomes.symbol[selected] * state_count + outcomes.next_state[selected]
    previous_symbols = np.where(last_symbols < outcomes.symbol_count, last_symbols, NO_SYMBOL)
    graph = _Graph(source, target, outcomes.probability[selected])
    return graph, *world.find_distinct_steps(selected, previous_symbols)


def evaluate_terms(world: World, questions: Iterable[Question], steps: Transitions) -> Floats:
    """Return each question's cumulant, discount and π(action), as ``[3, questions, steps]``."""
    terms = GVFEvaluator(Questions(questions), *world.make_spaces())
    step_count = len(steps.reward)
    parse_integer("distinct steps × questions", step_count * len(terms.questions), 0, MAX_ANSWERS)
    one_hot_actions = np.asarray(steps.action)[:, None] == np.arange(world.outcomes.action_count)
    features = np.column_stack(
        [
            one_hot_actions,
            steps.next_observation,
            steps.reward,
            np.ones(step_count),
            terms.call_functions(steps),
        ]
    )
    table = np.zeros((3, len(terms.questions), step_count))
    for feature, values in enumerate(features.T):
        add_feature(terms.links, feature, values, table.reshape(-1, step_count))
    for index, step in np.argwhere(is_invalid_discount(table[DISCOUNT])):
        raise terms.make_discount_error(index, table[DISCOUNT, index, step])
    table[DISCOUNT] = table[DISCOUNT].clip(0, 1)
    return table


class _MarkovChain:
    """The discounted Markov chain of one policy and discount, each given per edge.

    On a recurrent class with a discount of 1, I - P is singular. There the value is 0 if the
    expected reward is 0, and diverges otherwise, so those rows are removed from the system.
    """

    def __init__(self, graph: _Graph, state_count: int, policy: Floats, discount: Floats) -> None:
        from scipy.sparse import csc_array
        from scipy.sparse.csgraph import connected_components

        from ringcompass_envs.bellman import BellmanSolver

        self._source = graph.source
        self._state_count = state_count
        self._probabilities = policy * graph.probability
        edges = np.flatnonzero(self._probabilities * discount)
        source = graph.source[edges].astype(np.int32)
        target = graph.target[edges].astype(np.int32)
        weights = self._probabilities[edges] * discount[edges]
        matrix = csc_array((weights, (source, target)), shape=(state_count, state_count)).tocsr()
        _, components = connected_components(matrix, connection="strong")
        has_exit = self._compute_expectation(1 - discount) > 1e-14
        has_exit[source[components[source] != components[target]]] = True
        self._is_recurrent = ~np.isin(components, components[has_exit])
        matrix.data[self._is_recurrent.repeat(np.diff(matrix.indptr))] = 0
        matrix.eliminate_zeros()
        self._solver = BellmanSolver(matrix)

    def _compute_expectation(self, edge_values: Floats) -> Floats:
        return np.bincount(self._source, self._probabilities * edge_values, self._state_count)

    def compute_values(self, rewards: Floats) -> Floats:
        """Return the expected discounted sum of ``rewards[edge]`` from each state."""
        expected_rewards = self._compute_expectation(rewards)
        if self._is_recurrent.any():
            is_nonzero = abs(expected_rewards) > 1e-12 * self._compute_expectation(abs(rewards))
            for state in np.flatnonzero(self._is_recurrent & is_nonzero):
                raise ValueError(
                    f"the return in state {state} is infinite or has no limit: discount is 1 on a "
                    "recurrent class with a nonzero expected cumulant. Set discount < 1, or to 0 "
                    "on some transition of that class."
                )
            expected_rewards[self._is_recurrent] = 0
        return self._solver.solve(expected_rewards) + 0.0  # turns -0.0 into 0.0


def _clip_to_bounds(
    values: Floats, bounds: tuple[float, float] | None, has_successor: NDArray[np.bool_]
) -> Floats:
    """Clip rounding errors to ``bounds``, and raise ``ValueError`` for a larger violation."""
    if bounds is None:
        return values
    clipped = np.where(has_successor, values.clip(*bounds), values)
    for state in np.flatnonzero(abs(values - clipped) > 1e-7 * (bounds[1] - bounds[0])):
        raise ValueError(
            f"its answer in state {state} is {values[state]:g}, outside its bounds {bounds}. "
            "Widen the bounds, or omit them."
        )
    return clipped
