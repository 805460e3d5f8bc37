"""Kernel compilation and caching under different file systems and processors."""

import platform
import shutil

import gymnasium as gym
import pytest
from support import (
    C9,
    ROOT,
    collect_transitions,
    run_python,
    stack_transitions,
    start_python,
)

from psu_agents import load_agent, make_agent
from psu_agents.kernels.simd.lanes import LANES

RUN_SCRIPT = """
    import gymnasium as gym, numba.core.event, psu_agents
    numba.core.event.register("numba:run_pass", compiled := numba.core.event.RecordingListener())
    env = gym.make("RingWorld-R6-v0")
    agent = psu_agents.make_agent(env, "srnn", step_size=0.5, seed=0)
    auc = psu_agents.run(agent, env, 500, seed=0).auc
    print(auc, int(not compiled.buffer))
"""


def parse_output(output):
    auc, cache_hit = output.split()
    return pytest.approx(float(auc), abs=1e-5), int(cache_hit)


@pytest.fixture(scope="module")
def expected_auc():
    return float(run_python(RUN_SCRIPT).split()[0])


@pytest.fixture
def install_directory(tmp_path):
    """A copy of the packages, imported by processes that use it as their working directory."""
    for name in ("psu_agents", "ringcompass_envs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_cache_supports_concurrent_compilation_and_recompiles_if_corrupt_or_stale(
    install_directory, expected_auc
):
    processes = [start_python(RUN_SCRIPT, install_directory) for _ in range(2)]
    outputs = [process.communicate() for process in processes]
    assert [parse_output(stdout)[0] for stdout, _ in outputs] == [expected_auc] * 2
    assert "".join(stderr for _, stderr in outputs).count("is compiling") == 1
    assert start_python(RUN_SCRIPT, install_directory).communicate()[1] == ""
    assert parse_output(run_python(RUN_SCRIPT, install_directory)) == (expected_auc, 1)
    for corrupt in (
        lambda contents: b"",
        lambda contents: contents[:999] + bytes(999) + contents[1998:],
    ):
        for path in install_directory.rglob("*sample_actions*.nb?"):
            path.write_bytes(corrupt(path.read_bytes()))
        assert [parse_output(run_python(RUN_SCRIPT, install_directory)) for _ in range(2)] == [
            (expected_auc, 0),
            (expected_auc, 1),
        ]
    source = install_directory / "ringcompass_envs/questions.py"
    source.write_text(source.read_text("utf-8").replace("return cumulant +", "return 0 +"), "utf-8")
    auc, cache_hit = parse_output(run_python(RUN_SCRIPT, install_directory))
    assert (auc != expected_auc, cache_hit) == (True, 0)


def test_kernels_compile_without_writable_cache_directory(install_directory, expected_auc):
    # A regular file at this path blocks mkdir, even for root.
    (install_directory / "psu_agents/kernels/__pycache__").touch()
    unwritable_path = str(install_directory / "psu_agents/__init__.py")
    assert parse_output(
        run_python(
            RUN_SCRIPT,
            install_directory,
            HOME=unwritable_path,
            XDG_CACHE_HOME=unwritable_path,
            NUMBA_CACHE_DIR="",
        )
    ) == (expected_auc, 0)
    assert not list(install_directory.rglob("*.nbi"))


@pytest.mark.skipif(platform.system() == "Windows", reason="limits the size of files")
def test_kernels_compile_when_disk_is_full(tmp_path):
    code = """
        import resource, signal, numpy as np
        from psu_agents.kernels.simd.compiling import BoundKernel
        from psu_agents.kernels.tabular_rollout import sample_actions
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        actions = np.zeros(2, int)
        BoundKernel(sample_actions, np.array([0.5])).call(np.array([0.1, 0.9]), actions)
        print(actions)
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[0 1]"


def test_compile_command_leaves_nothing_to_compile(tmp_path):
    command = "from psu_agents.cli import main; print(main(['compile', '--agent', 'gru']))"
    assert run_python(command, NUMBA_CACHE_DIR=str(tmp_path)).endswith("0")
    code = """
        import copy, gymnasium as gym, numba.core.event, numpy as np
        from psu_agents import PSUObservation, make_agent, predict_table, run
        numba.core.event.register("numba:run_pass", passes := numba.core.event.RecordingListener())
        table = np.sin(np.arange(200) / 4)
        series = gym.make("Series-v0", data=table)
        predict_table(make_agent(series, "psu-gru"), table)
        for env in gym.make("CompassWorld-C5-v0"), gym.make("Pendulum-v1"):
            run(agent := make_agent(env, "psu-gru", hidden_size=9), env, 300)
            PSUObservation(env, copy.deepcopy(agent)).reset()
        print(len(passes.buffer))
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "0"


def test_disabled_jit_raises_clear_error():
    stderr = start_python(RUN_SCRIPT, NUMBA_DISABLE_JIT="1").communicate()[1]
    assert "NUMBA_DISABLE_JIT is set" in stderr.splitlines()[-1]


def test_results_are_unchanged_with_32_bit_default_integers():
    code = """
        import sys, gymnasium as gym, numpy as np
        from psu_agents import make_agent, run
        from support import R6
        def force_int32(function):
            def call(*arguments, **keywords):
                array = function(*arguments, **keywords)
                caller = sys._getframe(1).f_globals
                typed = keywords or any(isinstance(a, type | np.ndarray) for a in arguments)
                in_library = caller["__name__"].startswith(("psu_", "ringc"))
                should_cast = in_library and array.dtype == "i8" and not typed
                return array.astype("i4") if should_cast else array
            return call
        def compute_accuracies():
            envs = [gym.make("CartPole-v1"), gym.make(R6), gym.make_vec(R6, 2)]
            return [run(make_agent(env, seed=0), env, 900, seed=0).accuracy for env in envs]
        expected = compute_accuracies()
        np.arange, np.array, np.full = map(force_int32, (np.arange, np.array, np.full))
        print(compute_accuracies() == expected)
    """
    assert run_python(code) == "True"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("processor", ["generic", "haswell"])
def test_older_processors_give_same_result(processor, expected_auc):
    assert (
        parse_output(run_python(RUN_SCRIPT, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=""))[0]
        == expected_auc
    )


@pytest.mark.parametrize("name", ["cpsr", "recommended"])
def test_agent_saved_with_other_simd_width_continues_learning(name, tmp_path):
    """LLVM splits or pads vectors as needed, so any processor can run either SIMD width."""
    features = "+avx512f,-avx512f" if LANES == 8 else "-avx512f"  # LLVM takes the last
    run_python(
        f"""
        import gymnasium as gym
        from psu_agents import make_agent
        from psu_agents.kernels.simd.lanes import LANES
        from support import C9, collect_transitions, stack_transitions
        assert LANES != {LANES}
        env = gym.make(C9)
        agent = make_agent(env, {name!r}, hidden_size=21, behaviour="uniform", seed=0)
        agent.learn(stack_transitions(env, collect_transitions(env, 80)[:40]))
        agent.save({str(tmp_path / "agent.npz")!r})
    """,
        NUMBA_CPU_FEATURES=features,
    )
    env = gym.make(C9)
    steps = collect_transitions(env, 80)
    local_agent = make_agent(env, name, hidden_size=21, behaviour="uniform", seed=0)
    local_agent.learn(stack_transitions(env, steps[:40]))
    predictions = load_agent(tmp_path / "agent.npz").learn(stack_transitions(env, steps[40:]))
    assert predictions == pytest.approx(
        local_agent.learn(stack_transitions(env, steps[40:])), abs=1e-5
    )
