import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import C5, C9, R6

from ringcompass_envs import FORWARD, Observation, Question, Reward, World, solve

GREEN = Observation(5)
COLOURS = ["white", "magenta", "yellow", "red", "blue", "green"]


def test_ring_answers_indicate_distance_to_state_0():
    expected = (np.arange(7)[:, None] + [1, -1, 2, -2, 3, -3]) % 7 == 0
    assert np.array_equal(gym.make(R6, size=7).unwrapped.answers, expected)


def test_wander_has_its_independently_computed_values():
    env = gym.make(C9).unwrapped
    wander = env.answers[:, [env.questions.position(f"wander:{c}") for c in COLOURS[1:]]]
    assert wander[3] == pytest.approx([0.255713, 0.000046, 0.000272, 0.010990, 0.531780], abs=1e-6)
    assert wander.sum(axis=0) == pytest.approx([13.225234] * 3 + [11.286161, 1.939072], abs=1e-6)


def sample_final_colour(env, state, node, generator):
    """Return the colour at which a node's options terminate, following the thesis's description."""
    env.reset(options={"state": state})
    for option in node.split("-"):
        while True:
            wander = generator.choice(3, p=[0.5, 0.25, 0.25]) if option == "wander" else None
            action = {"left": 1, "right": 2, "wander": wander}.get(option, 0)
            colour = env.step(action)[0].argmax()
            continuation_probability = {"leap": 1, "wander": 0.5}.get(option, 0) * (colour == 0)
            if generator.random() >= continuation_probability:
                break
    return colour


@pytest.mark.parametrize(("env_id", "size"), [(C9, 6), (C5, 6), (C9, 3)])
def test_compass_answers_are_the_means_of_roll_outs(env_id, size):
    env = gym.make(env_id, size=size)
    generator = np.random.default_rng(0)
    unwrapped = env.unwrapped
    for node in dict.fromkeys(name.partition(":")[0] for name in unwrapped.questions.names):
        columns = [
            q for q, name in enumerate(unwrapped.questions.names) if name.startswith(f"{node}:")
        ]
        is_stochastic = node == "wander"
        for state in range(0, 4 * size * size, 29 if is_stochastic else 1):
            final_colours = [
                sample_final_colour(env, state, node, generator)
                for _ in range(1500 if is_stochastic else 1)
            ]
            means = np.bincount(final_colours, minlength=6)[1 : 1 + len(columns)] / len(
                final_colours
            )
            assert unwrapped.answers[state, columns] == pytest.approx(
                means, abs=0.04 * is_stochastic + 1e-12
            )


def test_undiscounted_answer_is_zero_where_cumulant_is_unreachable():
    question = Question("until green", GREEN, 1 - GREEN, action=FORWARD)
    answers = gym.make(C9, questions=[question]).unwrapped.answers[:, 0].reshape(6, 6, 4)
    assert answers[0, :, 3].tolist() == [1] * 6
    assert answers.sum() == 6


def test_on_policy_question_uses_the_behaviour_argument():
    world = gym.make(R6).unwrapped.world
    questions = [Question("next", Observation(1))]
    assert solve(world, questions)[:, 0].tolist() == [0, 0.5, 0, 0, 0.5]
    assert solve(world, questions, [0.9, 0.1])[:, 0] == pytest.approx([0, 0.1, 0, 0, 0.9])


def make_random_world(seed):
    rng = np.random.default_rng(seed)
    state_count = rng.integers(1, 9)
    action_count = rng.integers(1, 4)
    question_count = rng.integers(1, 6)
    table = {"symbols": rng.integers(3, size=state_count), "rewards": rng.normal(size=state_count)}
    questions, parameters = [], []
    for q in range(question_count):
        weights = rng.normal(size=4)
        discounts = rng.choice([0, 0.5, 0.95], 3)
        policy = rng.dirichlet(np.ones(action_count))
        parent = rng.integers(-1, q)
        cumulant = (
            sum(w * Observation(i) for i, w in enumerate(weights[:3])) + weights[3] * Reward()
        )
        discount = sum(d * Observation(i) for i, d in enumerate(discounts))
        then = f"q{parent}" if parent >= 0 else None
        questions.append(Question(f"q{q}", cumulant, discount, policy=policy, then=then))
        parameters.append((weights, discounts, policy, parent))
    next_state = rng.integers(state_count, size=(state_count, action_count))
    return World(next_state, questions=questions[::-1], symbol_count=3, **table), parameters


def apply_bellman_operator(world, parameters, values):
    next_state = world.next_state
    symbols = world.symbols[next_state]
    columns = []
    for q, (weights, discounts, policy, parent) in enumerate(parameters):
        cumulant = weights[symbols] + weights[3] * world.rewards[next_state]
        then = values[next_state, parent] if parent >= 0 else 0
        discount = discounts[symbols]
        columns.append(
            (cumulant + discount * values[next_state, q] + (1 - discount) * then) @ policy
        )
    return np.column_stack(columns)


@given(st.integers(0, 2**32))
def test_oracle_is_the_fixed_point_of_the_td_target(seed):
    world, parameters = make_random_world(seed)
    values = solve(world)[:, ::-1]
    assert apply_bellman_operator(world, parameters, values) == pytest.approx(values, abs=1e-9)
    assert apply_bellman_operator(world, parameters, values + 1) != pytest.approx(
        values + 1, abs=1e-9
    )
