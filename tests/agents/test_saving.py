"""Saving and loading agents, and rejecting corrupt files."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import (
    C9,
    R6,
    RULES,
    RandomEnv,
    are_states_equal,
    collect_transitions,
    run_python,
    stack_transitions,
    step_sequentially,
)

from psu_agents import Question, load_agent, make_agent


@pytest.fixture
def path(tmp_path):
    agent = make_agent(gym.make(R6), hidden_size=5)
    step_sequentially(agent, collect_transitions(gym.make(R6), 17))
    agent.save(tmp_path / "agent.npz")
    return tmp_path / "agent.npz"


def test_agent_saved_in_mid_window_resumes_exactly_in_new_process(tmp_path):
    env = gym.make(C9)
    agent = make_agent(env, behaviour="uniform")
    steps = collect_transitions(env, 700)
    step_sequentially(agent, steps[:563])
    agent.save(tmp_path / "new folder" / "agent")
    code = """
        import gymnasium as gym, numpy, psu_agents, support
        steps = support.collect_transitions(gym.make(support.C9), 700)[563:]
        agent = psu_agents.load_agent("new folder/agent")
        numpy.save("out", support.step_sequentially(agent, steps, False))
    """
    run_python(code, tmp_path)
    assert np.array_equal(
        np.load(tmp_path / "out.npy"), step_sequentially(agent, steps[563:], False)
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("save_backend", ["numba", "torch"])
@pytest.mark.parametrize("load_backend", ["numba", "torch"])
def test_agent_loads_on_either_backend(rule, save_backend, load_backend, tmp_path):
    space = spaces.Dict(
        [("b", spaces.Box(-2, 2, (2,))), ("a", spaces.Tuple([spaces.Discrete(2, start=4)]))]
    )
    env = RandomEnv(space, spaces.MultiDiscrete([2, 3]))
    agent = make_agent(env, "psu-lstm", rule=rule, backend=save_backend, seed=0)
    steps = collect_transitions(env, 80)
    agent.learn(stack_transitions(env, steps[:41]))
    agent.save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent", backend=load_backend)
    assert (loaded.questions, loaded.observation_space) == (agent.questions, space)
    assert np.array_equal(loaded.state, agent.state)
    remaining = stack_transitions(env, steps[41:])
    tolerance = 1e-4 * (save_backend != load_backend)
    assert loaded.learn(remaining) == pytest.approx(agent.learn(remaining), abs=tolerance, rel=0)


def test_interrupted_save_preserves_existing_file(path, monkeypatch):
    def write_partially(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", write_partially)
    with pytest.raises(KeyboardInterrupt):
        load_agent(path).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_function_questions_must_be_passed_to_load_agent(tmp_path):
    questions = [Question("mine", lambda t: t.reward)]
    make_agent(gym.make(R6), questions=questions).save(tmp_path / "agent")
    assert load_agent(tmp_path / "agent", questions=questions).questions.names == ("mine",)
    with pytest.raises(ValueError, match=r"'mine'.*questions="):
        load_agent(tmp_path / "agent")
    with pytest.raises(ValueError, match="'mine' differs"):
        load_agent(tmp_path / "agent", questions=[Question("mine", questions[0].cumulant, 0.5)])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda contents: b"",
        lambda contents: b"agent,1\n",
        lambda contents: pickle.dumps({"weights": 1}),
        lambda contents: contents[: len(contents) // 2],
        lambda contents: contents[:900] + bytes(8) + contents[908:],
    ],
)
def test_corrupt_or_unrelated_file_raises(path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged, or is not a file that"):
        load_agent(path)


@pytest.mark.parametrize(
    ("entries", "header", "message"),
    [
        ({"stream/clock": np.array([1, 99, 0, 0])}, {}, "clock' does not fit"),
        ({"stream/online/slots": np.full(2, -7)}, {}, "slots' does not fit"),
        ({"stream/online/start": np.zeros(2)}, {}, "damaged"),
        ({"weights/heads.bias": np.zeros(1)}, {}, "heads.bias' does not fit"),
        ({"stream/features": np.array([print], object)}, {}, "damaged"),
        ({}, {"questions": None}, "damaged"),
        ({}, {"format": 99}, "upgrade ringcompass"),
    ],
)
def test_inconsistent_file_contents_raise_on_load(path, entries, header, message):
    saved = dict(np.load(path))
    text = json.dumps(json.loads(saved["header"].tobytes()) | header)
    np.savez(path, **saved | entries | {"header": np.frombuffer(text.encode(), np.uint8)})
    with pytest.raises(ValueError, match=message):
        load_agent(path)


def test_bit_flip_is_detected_or_harmless(path):
    contents = path.read_bytes()
    expected = load_agent(path).state_dict()
    header = contents.index(b"\x93NUMPY", contents.index(b"average/cells.0.weight_hh"))
    offsets = [
        *range(header, header + 80),
        *np.random.default_rng(0).integers(len(contents), size=200),
    ]
    error_messages = []
    for offset in offsets:
        path.write_bytes(
            contents[:offset] + bytes([contents[offset] ^ 1 << offset % 8]) + contents[offset + 1 :]
        )
        try:
            assert are_states_equal(load_agent(path).state_dict(), expected)
        except ValueError as error:
            error_messages.append(str(error))
    assert len(error_messages) > 150
    assert all("is damaged" in message for message in error_messages)


def test_missing_required_setting_raises(path):
    saved = dict(np.load(path))
    header = json.loads(saved["header"].tobytes())
    del header["config"]["averaging"]
    np.savez(path, **saved | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ValueError, match="lacks the setting 'averaging'"):
        load_agent(path)


@pytest.mark.parametrize(("setting", "implied"), [("head_baseline", "constant"), ("rehearsal", 0)])
def test_missing_setting_takes_value_from_before_it_existed(path, setting, implied):
    saved = dict(np.load(path))
    header = json.loads(saved["header"].tobytes())
    assert header["config"].pop(setting) != implied
    np.savez(path, **saved | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    assert load_agent(path).config[setting] == implied


def test_identity_is_preserved_by_learning_snapshot_and_load(path):
    agent = load_agent(path)
    identity = agent.identity
    clone = make_agent(gym.make(R6), **agent.config)
    step_sequentially(agent, collect_transitions(gym.make(R6), 40))
    assert {agent.identity, agent.snapshot().identity, load_agent(path).identity} == {identity}
    assert clone.identity != identity


@pytest.mark.parametrize("steps", [None, 0, 16, 23])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict({1: spaces.Discrete(2), np.int64(2): spaces.Box(0, 1, ())}),
        spaces.Dict({("a", 0): spaces.MultiBinary((2, 1)), ("é", 1): spaces.Discrete(1, start=-5)}),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.Box(0, 9, (1, 2), np.uint64),
        spaces.Box(-1, 1, (2,), np.float16),
        spaces.Tuple([spaces.MultiDiscrete([[2], [3]], np.uint8), spaces.Tuple([])]),
    ],
    ids=repr,
)
def test_save_load_round_trip_for_unusual_spaces(space, steps, tmp_path):
    env = RandomEnv(space, space)
    agent = make_agent(env, seed=2**70, hidden_size=np.int8(3))
    if steps is not None:
        agent.reset(env.reset(seed=0)[0])
        step_sequentially(agent, collect_transitions(env, steps))
    agent.save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent")
    remaining = collect_transitions(env, 20, seed=1)
    assert (loaded.config, loaded.questions) == (agent.config, agent.questions)
    assert loaded.observation_space == space
    assert np.array_equal(step_sequentially(loaded, remaining), step_sequentially(agent, remaining))
