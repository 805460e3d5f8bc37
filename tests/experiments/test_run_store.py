"""RunStore and hash_code."""

import numpy as np
import pytest

from psu_agents import RunStore, hash_code
from psu_agents.experiments.sweeps.provenance import Provenance, hash_library


@pytest.mark.parametrize(
    "configuration", [{}, {"seed": 0}, {"agent": "ppo"}, {"agent": {"scales": "lasting"}}]
)
def test_read_returns_what_was_written(tmp_path, configuration):
    curves = {"return": np.array([0.5, np.nan]), "steps": np.arange(3)}
    RunStore(tmp_path / "runs").write(configuration, {"score": 0.5}, curves)
    stored_run = RunStore(tmp_path / "runs").read(configuration)
    assert stored_run.configuration == configuration
    assert stored_run.outcome == {"score": 0.5}
    np.testing.assert_equal(stored_run.curves, curves)


def test_key_is_independent_of_dict_order_and_json_conversions(tmp_path):
    store = RunStore(tmp_path)
    store.write({"layers": (8, 8), "rates": {2: 0.1, 10: 0.2}}, {"scores": {2: 1, 10: 2}}, {})
    stored_run = store.read({"rates": {10: 0.2, 2: 0.1}, "layers": [8, 8]})
    assert stored_run.outcome == {"scores": {"2": 1, "10": 2}}


def test_read_returns_none_for_a_missing_run(tmp_path):
    store = RunStore(tmp_path / "runs")
    assert store.read({"seed": 0}) is None
    store.write({"seed": 0}, {}, {})
    assert store.read({"seed": 1}) is None


@pytest.mark.parametrize("kept_bytes", [0, 20, -40])
def test_damaged_run_reads_as_none_until_rewritten(tmp_path, kept_bytes):
    store = RunStore(tmp_path)
    store.write({"seed": 0}, {"score": 1}, {"return": [1.0]})
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert store.read({"seed": 0}) is None
    store.write({"seed": 0}, {"score": 2}, {})
    assert store.read({"seed": 0}).outcome == {"score": 2}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (([0], {}, {}), "configuration must be a dict"),
        (({}, {"score": {1}}, {}), "outcome must hold only JSON"),
        (({}, {}, {"return": [[1.0]]}), "1-D numeric"),
        (({}, {}, {"return": [None]}), "1-D numeric"),
    ],
)
def test_write_rejects_invalid_arguments(tmp_path, arguments, expected_message):
    with pytest.raises((TypeError, ValueError), match=expected_message):
        RunStore(tmp_path).write(*arguments)
    assert list(tmp_path.iterdir()) == []


def test_hash_code_follows_references():
    def create_trainer(step_size):
        namespace = {"__name__": "__main__", "STEP_SIZE": step_size}
        exec("def get_step_size(): return STEP_SIZE\ndef train(): get_step_size()", namespace)
        return namespace["train"]

    assert hash_code(create_trainer(0.1)) == hash_code(create_trainer(0.1))
    assert hash_code(create_trainer(0.1)) != hash_code(create_trainer(0.2))


def test_hash_code_covers_the_sources_that_sweeps_exclude():
    assert hash_code() == Provenance(hash_library(frozenset())).hexdigest()
    assert hash_code() != Provenance(hash_library()).hexdigest()
