"""An error in the user's code shows its traceback; an error in an argument is one line."""

import sys

import pytest
from support import R6

from psu_agents import Sweep, run_sweep
from psu_agents.cli import main

MODULE = """
import gymnasium as gym
import torch
from psu_agents import Question

def raise_error(*args, **kwargs):
    raise ValueError("deliberate")

class Learner:
    def __init__(self, env, questions, seed):
        self.questions = questions

    reset = step = raise_error

class Cell(torch.nn.GRUCell):
    forward = raise_error

class Wrapper(gym.Wrapper):
    step = raise_error

QUESTIONS = [Question("broken", raise_error)]
"""
FRAME = 'faulty.py", line 7, in raise_error'


@pytest.fixture(autouse=True)
def _user_modules(tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text(MODULE)
    (tmp_path / "faulty_import.py").write_text("import missing_dependency")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("faulty", None)


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize(
    "option",
    [
        "--agent faulty:Learner",
        "--agent faulty:raise_error",
        "--cell faulty:Cell",
        "--agent srnn --wrapper faulty:Wrapper",
        "--agent srnn --wrapper faulty:raise_error",
        "--agent srnn --questions faulty:QUESTIONS",
        "--agent srnn --questions faulty:raise_error",
    ],
)
def test_command_prints_the_traceback_once(option, seeds, capsys):
    assert main(f"run {R6} {option} --steps 50 --seeds {seeds} --jobs 1".split()) in (1, 2)
    assert capsys.readouterr().err.count(FRAME) == 1


def test_worker_returns_the_traceback(capsys):
    table = run_sweep(Sweep(R6, "faulty:Learner", steps=50), jobs=2, progress=False).table
    assert table["error"].item().startswith("ValueError: deliberate\nTraceback")
    assert FRAME in capsys.readouterr().err


def test_failed_import_inside_a_user_module_shows_its_line(capsys):
    assert main(f"run {R6} --agent faulty_import:Learner".split()) == 2
    assert 'faulty_import.py", line 1' in capsys.readouterr().err


@pytest.mark.parametrize(
    "option",
    ["--agent faulty:Lerner", "--agent absent:Learner", "--agent faulty:Learner --set size=1"],
)
def test_argument_error_beside_user_code_is_one_line(option, capsys):
    assert main(f"run {R6} {option}".split()) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
