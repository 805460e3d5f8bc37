"""The oracle on graphs that are too large for dense LU factors."""

import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu, spsolve

from ringcompass_envs import Observation, Question, Reward, World, bellman, solve

STATE_COUNT = 1200


def make_matrix(successors, probabilities):
    state_count, degree = successors.shape
    indices = np.arange(state_count).repeat(degree), successors.ravel()
    values = np.broadcast_to(probabilities, successors.shape).ravel()
    return csr_array((values, indices), shape=(state_count, state_count))


def make_random_graph(state_count=STATE_COUNT, probabilities=(0.4, 0.3, 0.3)):
    shape = state_count, len(probabilities)
    return make_matrix(np.random.default_rng(0).integers(state_count, size=shape), probabilities)


def make_grid(*shape):
    cells = np.indices(shape).reshape(len(shape), -1)
    offsets = np.vstack([np.eye(len(shape), dtype=int), -np.eye(len(shape), dtype=int)])
    successors = [np.ravel_multi_index(cells + row[:, None], shape, "clip") for row in offsets]
    return make_matrix(np.column_stack(successors), 1 / len(offsets))


def make_core_with_corridor():
    matrix = block_diag([make_random_graph(), make_grid(STATE_COUNT)], "lil")
    matrix[STATE_COUNT - 1, STATE_COUNT] = matrix[STATE_COUNT, STATE_COUNT - 1] = 1
    return diags_array(1 / matrix.sum(axis=1)) @ matrix.tocsr()


def make_corridor_with_dense_row():
    matrix = make_grid(2 * STATE_COUNT).tolil()
    matrix[STATE_COUNT] = np.full(2 * STATE_COUNT, 0.5 / STATE_COUNT)
    return matrix.tocsr()


def apply_discount(matrix, discount):
    """State 0 is terminal."""
    discounts = np.full(matrix.shape[0], float(discount))
    discounts[0] = 0
    return csr_array(diags_array(discounts) @ matrix)


@pytest.fixture
def factor_sizes(monkeypatch):
    """The number of entries in each LU factorization that the solver computes."""
    sizes = []

    def record_factorization(matrix, **options):
        factors = splu(matrix, **options)
        sizes.append(factors.nnz)
        return factors

    monkeypatch.setattr(bellman, "splu", record_factorization)
    return sizes


@pytest.mark.parametrize("discount", [0.95, 0.999, 1])
@pytest.mark.parametrize(
    "make_graph",
    [
        make_random_graph,
        lambda: make_random_graph(probabilities=(0.98, 0.01, 0.01)),
        make_core_with_corridor,
        make_corridor_with_dense_row,
    ],
)
def test_values_match_direct_solve_without_dense_factors(make_graph, discount, factor_sizes):
    matrix = apply_discount(make_graph(), discount)
    rewards = np.random.default_rng(0).normal(size=matrix.shape[0])
    values = bellman.BellmanSolver(matrix).solve(rewards)
    expected = spsolve((eye_array(len(rewards)) - matrix).tocsc(), rewards)
    assert abs(rewards + matrix @ values - values).max() < 1e-13 * abs(values).max()
    assert abs(values - expected).max() < 1e-8 * abs(expected).max()
    assert sum(factor_sizes) < 10 * matrix.nnz


@pytest.mark.parametrize("shape", [(5000,), (1000, 4), (60, 60)])
def test_narrow_graph_is_factorized_without_iterating(shape, factor_sizes, monkeypatch):
    monkeypatch.delattr(bellman, "gcrotmk")
    matrix = 0.999 * make_grid(*shape)
    solver = bellman.BellmanSolver(matrix)
    for reward in (1, -2):
        assert solver.solve(np.full(matrix.shape[0], 1e-3 * reward)) == pytest.approx(reward)
    assert len(factor_sizes) == 1


def test_solver_factorizes_once_iteration_has_cost_as_much(factor_sizes, monkeypatch):
    monkeypatch.setattr(bellman, "_CHEAP_FACTORIZATION", 0)
    matrix = 0.5 * make_grid(11, 11, 11)
    solver = bellman.BellmanSolver(matrix)
    factorization_counts = []
    for rewards in np.random.default_rng(0).normal(size=(5, matrix.shape[0])):
        values = solver.solve(rewards)
        assert abs(rewards + matrix @ values - values).max() < 1e-13
        factorization_counts.append(len(factor_sizes))
    assert (factorization_counts[0], factorization_counts[-1]) == (0, 1)


def test_solver_factorizes_if_iteration_stagnates(monkeypatch):
    monkeypatch.setattr(bellman, "gcrotmk", lambda _, residual, **options: (0 * residual, 1))
    solver = bellman.BellmanSolver(0.5 * make_random_graph())
    assert solver.solve(np.ones(STATE_COUNT)) == pytest.approx(2)


@pytest.mark.parametrize("scale", [0, 1e-200, 1e100])
def test_accuracy_does_not_depend_on_reward_scale(scale):
    solver = bellman.BellmanSolver(0.9 * make_random_graph())
    rewards = np.random.default_rng(0).random(STATE_COUNT)
    expected = scale * solver.solve(rewards)
    assert solver.solve(scale * rewards) == pytest.approx(expected, rel=1e-13, abs=0)


def test_undiscounted_return_on_large_graph_is_zero_or_raises():
    world = World.stochastic([make_random_graph()], np.full((STATE_COUNT, 2), 0.5))
    assert not solve(world, [Question("zero", Reward(), 1)]).any()
    with pytest.raises(ValueError, match=r"'count'.*infinite"):
        solve(world, [Question("count", Observation(0), 1)])


def test_interleaved_questions_share_one_factorization_per_discount(factor_sizes):
    discounts = np.tile(np.linspace(0.1, 0.9, 6), 3)
    questions = [Question(f"q{index}", index, value) for index, value in enumerate(discounts)]
    answers = solve(World.stochastic([make_grid(5)], np.ones((5, 1))), questions)
    assert answers[0] == pytest.approx(np.arange(18) / (1 - discounts))
    assert len(factor_sizes) == 6
