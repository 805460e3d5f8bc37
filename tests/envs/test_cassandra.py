"""Files in Cassandra's format."""

import re

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ringcompass_envs import read_pomdp

PREAMBLE = "discount: 0.5\nvalues: reward\nstates: a b c\nactions: go R\nobservations: 2\n"
MINIMAL_FILE = PREAMBLE + "T: * identity\nO: * uniform\n"
ALL_FORMS_FILE = f"""# A walk — déjà vu
{PREAMBLE}start include: a c
T: go  0 1 0
       0 0 1
       1 0 0
T: go : c reset   # back to the start
T: R uniform
T: R : * : * 0
T: R : * : a : 1.0
T:R:1  .333 .333 .333
O: * : *  1 0
O: go : b uniform
O: * : c : 0 2.5e-1
O: * : c : 1
  +0.75
R: * : * : * : * -1
R: go : a : b 3 4
R: R : b  1 2  3 4  5 6
R: R : b : c : 1 0
"""
fuzz_settings = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300
)


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        path = tmp_path / "world.pomdp"
        path.write_bytes(text.encode(encoding, "replace"))
        return read_pomdp(path)

    return write_and_read


def make_dense_tables(world):
    """Return the probability and the reward of each action, state, next state and symbol."""
    outcomes = world.outcomes
    state_count = outcomes.state_count
    tables = np.zeros((2, outcomes.action_count, state_count, state_count, outcomes.symbol_count))
    cells = outcomes.action, outcomes.state, outcomes.next_state, outcomes.symbol
    tables[:, *cells] = outcomes.probability, outcomes.reward
    return tables


def test_all_entry_forms_are_parsed_and_later_entries_overwrite(read_text):
    transitions = np.array(
        [[[0, 1, 0], [0, 0, 1], [0.5, 0, 0.5]], [[1, 0, 0], [1 / 3] * 3, [1, 0, 0]]]
    )
    emissions = np.array([[[1, 0], [0.5, 0.5], [0.25, 0.75]], [[1, 0], [1, 0], [0.25, 0.75]]])
    rewards = np.full((2, 3, 3, 2), -1)
    rewards[0, 0, 1] = [3, 4]
    rewards[1, 1] = [[1, 2], [3, 4], [5, 0]]
    probabilities = transitions[..., None] * emissions[:, None]
    world = read_text(ALL_FORMS_FILE)
    assert make_dense_tables(world) == pytest.approx(
        np.array([probabilities, rewards * (probabilities > 0)])
    )
    assert world.questions.names == ("next 0", "next 1", "return", "reward if go", "reward if R")
    assert world.questions["return"].discount == 0.5


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace("\n", "\r"), "cp1252"),
        (lambda text: text.replace(" ", "\t"), "utf-8"),
        (lambda text: re.sub("#.*|\n", " ", text), "ascii"),
        (lambda text: text.replace("reward\n", "rewards\n").replace("discount: 0.5", ""), "utf-8"),
    ],
)
def test_encoding_and_white_space_do_not_change_the_model(read_text, change, encoding):
    assert np.array_equal(
        make_dense_tables(read_text(change(ALL_FORMS_FILE), encoding)),
        make_dense_tables(read_text(ALL_FORMS_FILE)),
    )


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: 1 0 0", [1, 0, 0]),
        ("start: 0.25 0.75 0.000005", [0.25, 0.75, 0.000005]),
        ("start: a b", [1, 1, 0]),
        ("start exclude: 1", [1, 0, 1]),
    ],
)
def test_start_forms_are_parsed(read_text, line, start):
    world = read_text(f"{PREAMBLE}{line}\nT: * : * reset O: * uniform")
    assert world.outcomes.start == pytest.approx(np.array(start) / sum(start))
    assert make_dense_tables(world)[0, 1, 2].sum(axis=-1) == pytest.approx(world.outcomes.start)


def test_costs_are_negated_and_oo_entries_use_the_previous_state(read_text):
    text = (
        MINIMAL_FILE.replace("reward", "cost")
        + "T: go uniform OO: go : a : b 0 1 R: go : * : * : * 2"
    )
    probabilities, rewards = make_dense_tables(read_text(text))
    assert 3 * probabilities[0, :, 1] == pytest.approx(np.array([[0, 1], [0.5, 0.5], [0.5, 0.5]]))
    assert set(rewards[0][probabilities[0] > 0]) == {-2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: 'actions:' is missing"),
        (PREAMBLE, "line 5: the file ends, and has no probabilities for 'T: go : a'"),
        (PREAMBLE + "T: * identity", "no probabilities for 'O: go : a'"),
        (MINIMAL_FILE + "\nO: R : b : 0 1\n#", "line 9: .* 'O: R : b' sum to 1.5"),
        (MINIMAL_FILE + "T: go : d : a 1", "line 8: 'd' is not one of the states"),
        (MINIMAL_FILE + "T: og identity", "line 8: 'og' is not one of the actions"),
        (MINIMAL_FILE + "O: go : a : 2 1", "line 8: .* from 0 to 1"),
        (MINIMAL_FILE + "T: go : a 0.5 0.5\nR: * : * : * : * 1", "line 8: expected number 3 of 3"),
        (MINIMAL_FILE + "T: go : a 1 0 0\n0", "line 9: expected a new statement"),
        (MINIMAL_FILE + "T: go : a : a -0.1", "line 8: -0.1 is not a probability"),
        (MINIMAL_FILE + "T: go : a : a 0,5", "line 8: expected a number, and found '0,5'"),
        (MINIMAL_FILE + "R: * : * : * : * 1e999", "line 8: .* exceeds the limit"),
        (MINIMAL_FILE + "Q: 1", "line 8: expected a statement"),
        (MINIMAL_FILE + "T: go : a : a - 0.1", "line 8: -0.1 is not a probability"),
        (MINIMAL_FILE + "R: * : * : * : * - - 4", "line 8: expected a number, and found .-."),
        (MINIMAL_FILE + "R: * : * : * : * 1 - 4", "line 8: expected a new statement.*-4"),
        ("states: - 3", "line 1: the number of states .* not -3"),
        (PREAMBLE + "start: 0.5 0.1 0.1", "line 6: .* sum to 0.7"),
        ("states: a b a", "line 1: .* unique .* 'a'"),
        ("states: 2\nstates: 2", "line 2: .* a second time"),
        ("discount: 0.9\nstates: 1000000000", "line 2: .* limit of 1,000,000"),
        ("states: 900000 actions: 2 observations: 1 T: * uniform", "exceeds the limit"),
        ("s\0t\0a\0", "UTF-8"),
    ],
)
def test_invalid_file_raises_with_line_and_cause(read_text, text, cause):
    with pytest.raises(ValueError, match=rf"world\.pomdp, .*{cause}"):
        read_text(text)


def test_wildcard_zeros_are_not_expanded(read_text):
    text = "states: 50000 actions: 3 observations: 2 T: * : * : * 0 T: * identity O: * : * : 0 1"
    assert len(read_text(text + " R: * : * : * : * 1").outcomes.state) == 150_000


def test_missing_path_raises():
    with pytest.raises(ValueError, match="path="):
        gym.make("POMDP-v0")


TOKENS = ALL_FORMS_FILE.replace(":", " : ").replace("\n", " \n ").split(" ")
edits = st.tuples(
    st.integers(0, len(TOKENS) - 1),
    st.sampled_from(
        [*TOKENS, "OO", "identity", "exclude", "cost", "1e9", "-1", "nan", "٣", "9" * 200]
    )
    | st.text(max_size=3),
)


@fuzz_settings
@given(st.lists(edits, min_size=1, max_size=3), st.integers(0, 4 * len(TOKENS)))
def test_corrupted_file_is_valid_or_raises_with_line_number(read_text, changes, length):
    tokens = [dict(changes).get(index, token) for index, token in enumerate(TOKENS)]
    message = None
    try:
        probabilities = make_dense_tables(read_text(" ".join(tokens[:length])))[0]
    except ValueError as error:
        message = str(error)
    if message is None:
        assert probabilities.sum(axis=(2, 3)) == pytest.approx(1)
    else:
        assert re.search(r"world\.pomdp, line \d+: \S", message)


@pytest.mark.parametrize("separator", ["", " ", "\n", " # comment\n"])
def test_sign_is_a_token_wherever_a_number_may_appear(read_text, separator):
    template = """discount: +0.5 states: +2 actions: go observations: 2 start: 0 +1
        T: go +1 -0 +.5 +5e-1 T: go : 0 +0.25 +0.75
        O: go : * : 0 +0.5 O: go : * : 1 : +0.5
        R: go : 0 -1 +2 -3e+0 4 R: go : 1 : 0 -5 -6 R: go : 1 : 1 : * -7"""
    world = read_text(re.sub(r"(?<= )([-+])", rf"\1{separator}", template))
    probabilities, rewards = make_dense_tables(world)
    assert probabilities[0].sum(axis=-1).tolist() == [[0.25, 0.75], [0.5, 0.5]]
    assert rewards.ravel().tolist() == [-1, 2, -3, 4, -5, -6, -7, -7]
    assert world.outcomes.start.tolist() == [0, 1]
    assert world.questions["return"].discount == 0.5


@pytest.mark.parametrize(
    ("joined", "spaced"),
    [
        ("R:*:*:*:*-4", "R: * : * : * : * -4"),
        ("R:*:*:*:*4", "R: * : * : * : * 4"),
        ("R:go:a:a:1-4", "R: go : a : a : 1 -4"),
        ("R:go:a:a+3-4", "R: go : a : a 3 -4"),
        ("R:go:a:a 3- 4R:R:b:*:*2", "R: go : a : a 3 -4 R: R : b : * : * 2"),
        ("T:*uniform T:0identity", "T: * uniform T: 0 identity"),
    ],
)
def test_tokens_need_no_white_space_between_them(read_text, joined, spaced):
    actual = make_dense_tables(read_text(MINIMAL_FILE + joined))
    assert np.array_equal(actual, make_dense_tables(read_text(MINIMAL_FILE + spaced)))
    assert not np.array_equal(actual, make_dense_tables(read_text(MINIMAL_FILE)))


def test_names_may_contain_signs(read_text):
    header = "states: a-1 1-2 actions: go+ observations: + - T: go+ identity "
    probabilities, rewards = make_dense_tables(
        read_text(header + "O: go+ : * : - + 1 R: go+ : 1-2 : * : - - 3")
    )
    assert probabilities[0, :, :, 1].tolist() == [[1, 0], [0, 1]]
    assert rewards[0, :, :, 1].tolist() == [[0, 0], [0, -3]]
