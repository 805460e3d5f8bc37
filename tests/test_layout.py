"""Imports follow the package layering, and slow dependencies are imported lazily."""

import ast
import re
from graphlib import CycleError, TopologicalSorter

import pytest
from support import ROOT, run_python

import psu_agents
import psu_agents.plots
import psu_agents.sb3
import ringcompass_envs

HIGH_LEVEL_MODULES = tuple(
    f"psu_agents.{name}"
    for name in (
        "agent",
        "predictor",
        "streams",
        "inputs",
        "formats",
        "experiments",
        "policy",
        "sb3",
        "cli",
    )
)
WORLD_MODULES = ("ringcompass_envs.worlds", "ringcompass_envs.oracle", "ringcompass_envs.env")


def iterate_nodes(directory):
    for path in (ROOT / directory).rglob("*.py"):
        yield from ((path, node) for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def iterate_imports(directory):
    for path, node in iterate_nodes(directory):
        if isinstance(node, ast.Import):
            yield from ((path, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("directory", "forbidden"),
    [
        ("ringcompass_envs", ("psu_agents", "torch", "numba")),
        (
            "psu_agents",
            ("ringcompass_envs.worlds", "ringcompass_envs.Ring", "ringcompass_envs.Compass", "jax"),
        ),
        (
            "psu_agents/core",
            ("torch", "numba", "psu_agents.kernels", "psu_agents.autograd", *HIGH_LEVEL_MODULES),
        ),
        (
            "psu_agents/kernels",
            ("torch", "psu_agents.autograd", *HIGH_LEVEL_MODULES, *WORLD_MODULES),
        ),
        (
            "psu_agents/autograd",
            ("numba", "psu_agents.kernels", *HIGH_LEVEL_MODULES, *WORLD_MODULES),
        ),
        ("psu_agents/config", tuple(name for name in HIGH_LEVEL_MODULES if "inputs" not in name)),
        ("psu_agents/features", tuple(name for name in HIGH_LEVEL_MODULES if "inputs" not in name)),
        ("psu_agents/inputs", tuple(name for name in HIGH_LEVEL_MODULES if "inputs" not in name)),
        ("psu_agents/formats", tuple(name for name in HIGH_LEVEL_MODULES if "formats" not in name)),
    ],
)
def test_package_does_not_import_higher_layers(directory, forbidden):
    imports = list(iterate_imports(directory))
    assert imports
    assert [(path, name) for path, name in imports if name.startswith(forbidden)] == []


def test_import_graph_is_acyclic():
    graph = {}
    for path, name in [*iterate_imports("psu_agents"), *iterate_imports("ringcompass_envs")]:
        module_path = ROOT.joinpath(*name.split("."))
        files = {module_path.with_suffix(".py"), module_path.parent.with_suffix(".py")}
        graph.setdefault(path, set()).update(file for file in files if file.exists())
    TopologicalSorter(graph).prepare()
    graph[ROOT / "psu_agents/predictor.py"].add(ROOT / "psu_agents/agent.py")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("directory", ["psu_agents", "ringcompass_envs", "benchmarks"])
def test_private_members_of_other_objects_are_not_accessed(directory):
    private = [
        (path.name, ast.unparse(node))
        for path, node in iterate_nodes(directory)
        if isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*", node.attr)
    ]
    allowed = r"(self|cls|super\(\))\.\w+|.*\._(replace|fields|asdict|exit)"
    assert private
    assert [pair for pair in private if not re.fullmatch(allowed, pair[1])] == []


def test_benchmarks_use_public_names_only():
    modules = (psu_agents, psu_agents.plots, psu_agents.sb3, ringcompass_envs)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    used = {name for _, name in iterate_imports("benchmarks") if name.startswith(("psu_", "ringc"))}
    assert used
    assert used - public == set()


def test_only_one_package_imports_sb3():
    assert {
        p.parent.name for p, name in iterate_imports("psu_agents") if name.startswith("stable_")
    } == {"sb3"}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "import ringcompass_envs, psu_agents.cli",
            {"numba", "torch", "scipy", "pandas", "matplotlib"},
        ),
        (
            "from psu_agents import make_agent, run; import gymnasium as g;"
            "  make_agent(g.make('RingWorld-v0'))",
            {"torch"},
        ),
    ],
)
def test_slow_dependencies_are_imported_lazily(code, absent):
    loaded = set(run_python(f"{code}; import sys; print(*sys.modules)").split())
    assert "gymnasium" in loaded
    assert not absent & loaded


def test_every_public_name_resolves():
    assert [getattr(psu_agents, name).__name__ for name in psu_agents.__all__] == psu_agents.__all__


def find_files_that_mention(pattern):
    paths = (ROOT / "psu_agents").rglob("*.py")
    return {path for path in paths if re.search(pattern, path.read_text(encoding="utf-8"))}


def test_only_its_own_files_and_the_registry_know_the_filter_bank():
    names = {path.name for path in find_files_that_mention(r"FilterBank|filter_bank|\.bank\b")}
    assert names == {"filter_bank.py", "filter_bank_layout.py", "registry.py", "counting.py"}


def test_only_legacy_code_names_recent_scales():
    assert {path.parent.name for path in find_files_that_mention('"recent"')} == {"legacy"}
