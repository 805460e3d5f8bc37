"""The declaration of a sweep (environments × agents × settings × seeds), expanded into jobs."""

import copy
import inspect
from annotationlib import Format
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from math import prod
from os import PathLike, fspath
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from psu_agents.config.agent_spec import CustomModules
from psu_agents.config.networks import CUSTOM_CELL_NETWORKS, MEMORY_NETWORKS, normalize_name
from psu_agents.config.resolution import resolve_config
from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.experiments.running import resolve_step_count
from psu_agents.experiments.sweeps.imports import (
    add_working_directory_to_path,
    format_reference,
    import_object,
    is_custom_agent,
)
from psu_agents.experiments.sweeps.jobs import Job, Task
from psu_agents.experiments.sweeps.provenance import Provenance, hash_library, load_entry_points
from psu_agents.experiments.sweeps.tables import RESERVED_COLUMNS
from psu_agents.experiments.sweeps.verification import (
    build_manifest,
    hash_env_attributes,
    merge_manifests,
)
from psu_agents.formats.description import describe_questions
from psu_agents.formats.runs import Json, hash_json
from psu_agents.inputs.environments import apply_wrappers, get_spaces, make_env
from psu_agents.inputs.questions import get_questions
from ringcompass_envs import Questions
from ringcompass_envs.arguments import parse_integer

MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Sweep:
    """A grid in which every combination of values is one run. A single value is a list of one.

    Args:
        envs: Gymnasium ids or specs.
        agents: names, as for ``make_agent``, or custom learners: a class or function that is
            called as ``factory(env, questions=…, seed=…, **settings)``, or its ``"module:name"``.
        settings: the values to try for each setting. ``"cell"`` and ``"memory"`` are for the
            agents that take them.
        seeds: the seeds, or their count. Each seeds the weights, the environment and the actions.
        env_settings: the values to try for each keyword of ``gym.make``.
        steps, questions, policy, groups: as for ``run`` and ``make_agent``; the policy is data.
            ``questions`` may also be a function of the environment, or the name of either.
        wrappers: callables or their names, applied to each environment, the first innermost.
    """

    envs: str | EnvSpec | Iterable[str | EnvSpec]
    agents: Any = "recommended"
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: int | Iterable[int] = 1
    steps: int | float | None = None
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    questions: Any = None
    policy: Any = None
    groups: Mapping[str, Iterable[str]] | None = None
    wrappers: Any = ()


def plan_jobs(sweeps: Iterable[Sweep]) -> dict[str, Job]:
    """Return every job by its key. An invalid declaration raises here, before any run starts."""
    jobs: dict[str, Job] = {}
    add_working_directory_to_path()
    for sweep in sweeps:
        seeds = _parse_seeds(sweep.seeds)
        axes = [sweep.envs, sweep.agents, *sweep.settings.values(), *sweep.env_settings.values()]
        run_count = len(seeds) * prod(len(_convert_to_list(axis)) for axis in axes)
        if not 0 < run_count <= MAX_RUNS - len(jobs):
            raise ValueError(
                f"a sweep takes 1 to {MAX_RUNS:,} runs, and this one has {run_count:,}"
            )
        if "seed" in sweep.settings:
            raise ValueError("pass the seeds as Sweep(seeds=…), not in settings")
        wrappers = [*map(import_object, _convert_to_list(sweep.wrappers))]
        for env_id, env_settings in product(
            _convert_to_list(sweep.envs), _expand_grid(sweep.env_settings)
        ):
            with apply_wrappers(make_env(env_id, **copy.deepcopy(env_settings)), wrappers) as env:
                spec = env_id if isinstance(env_id, EnvSpec) else gym.spec(env.unwrapped.spec.id)  # type: ignore[union-attr]
                jobs |= _plan_env_jobs(env, spec, env_settings, wrappers, sweep, seeds)
    return jobs


def _plan_env_jobs(
    env: Any, spec: EnvSpec, settings: Json, wrappers: list[Any], sweep: Sweep, seeds: list[int]
) -> dict[str, Job]:
    env_attributes = hash_env_attributes(env)  # before a question function can change them
    source = get_questions if sweep.questions is None else import_object(sweep.questions)
    questions = Questions(source(env) if callable(source) else source)
    groups = {name: _convert_to_list(members) for name, members in (sweep.groups or {}).items()}
    for name in (name for members in groups.values() for name in members):
        questions.position(name)  # raises for an unknown name
    if callable(sweep.policy):
        raise ValueError("a sweep's policy cannot be a function; pass action probabilities")
    env_kwargs = env.unwrapped.spec.kwargs
    provenance = Provenance(hash_library(), spec, questions, wrappers)
    provenance.add_env(env, env_kwargs)
    shared_configuration = {
        "env": spec.id,
        "env_settings": {name: _convert_to_json(value) for name, value in env_kwargs.items()}
        | ({"wrappers": " ".join(map(format_reference, wrappers))} if wrappers else {}),
        "max_episode_steps": env.spec.max_episode_steps if env.spec else None,
        "questions": _convert_to_json(questions),
        "steps": resolve_step_count(env, sweep.steps),
        "policy": BehaviourPolicy(env, sweep.policy, 0).action_probs or "uniform",
        "groups": groups,
        "code": provenance.hexdigest(),
    }
    referenced_specs = list(provenance.specs.values())
    main_entry_points = _get_main_entry_points([spec, *referenced_specs])
    manifest = build_manifest(provenance)._replace(env_attributes=env_attributes)
    task = Task(
        spec,
        settings,
        referenced_specs,
        main_entry_points,
        questions,
        hash_library(),
        wrappers,
        manifest,
    )
    jobs = {}
    for agent, agent_settings in _iter_agent_settings(sweep):
        configure_agent = (
            _configure_custom_agent if is_custom_agent(agent) else _configure_built_in_agent
        )
        config, agent_task = configure_agent(agent, agent_settings, env, task)
        for seed in seeds:
            configuration = shared_configuration | {"agent": config | {"seed": seed}}
            jobs[hash_json(configuration)] = Job(configuration, agent_task)
    return jobs


def _iter_agent_settings(sweep: Sweep) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each agent with each combination of settings.

    ``"cell"`` and ``"memory"`` apply to the agents that take them, if there are any such agents.
    A lone default agent becomes the default network for the custom modules.
    """
    agents = _convert_to_list(sweep.agents)
    takers = {"cell": CUSTOM_CELL_NETWORKS, "memory": [*MEMORY_NETWORKS, "recommended"]}
    for agent, agent_settings in product(agents, _expand_grid(sweep.settings)):
        omitted = {
            keyword
            for keyword, names in takers.items()
            if normalize_name(agent) not in names
            and any(normalize_name(other) in names for other in agents)
        }
        settings = {name: value for name, value in agent_settings.items() if name not in omitted}
        yield None if agents == ["recommended"] else agent, settings


def _configure_built_in_agent(
    agent: Any, agent_settings: dict[str, Any], env: Any, task: Task
) -> tuple[Json, Task]:
    settings = dict(agent_settings)
    custom = CustomModules(
        *(import_object(settings.pop(key, None)) for key in CustomModules._fields)
    )
    config = resolve_config(agent, settings, task.questions, get_spaces(env), custom)
    if not custom.keywords:
        return config, task
    from psu_agents.autograd.custom_cell import check_cell
    from psu_agents.autograd.custom_modules import check_memory

    factories = {keyword: getattr(custom, keyword) for keyword in custom.keywords}
    for keyword, factory in factories.items():
        (check_cell if keyword == "cell" else check_memory)(factory)
    provenance = Provenance(*factories.values())
    task = _add_manifest(task, provenance)._replace(agent_settings=config | factories)
    references = {keyword: format_reference(factory) for keyword, factory in factories.items()}
    return config | references | {"agent_code": provenance.hexdigest()[:8]}, task


def _configure_custom_agent(
    agent: Any, agent_settings: dict[str, Any], env: Any, task: Task
) -> tuple[Json, Task]:
    """The learner's hash is a setting, not part of ``code``, so it ranks with built-in agents."""
    factory = import_object(agent)
    name = format_reference(factory)
    if conflicts := RESERVED_COLUMNS.intersection(agent_settings):
        raise ValueError(f"{min(conflicts)!r} is a column of the table; rename {name}'s setting")
    try:
        signature = inspect.signature(factory, annotation_format=Format.STRING)
        signature.bind(env, questions=task.questions, seed=0, **agent_settings)
    except TypeError as error:
        raise TypeError(
            f"{name} must be callable as {name.rpartition(':')[2]}(env, questions=…, seed=…"
            f"{''.join(f', {key}=…' for key in agent_settings)}), but: {error}"
        ) from None
    provenance = Provenance(factory)
    provenance.add_files(agent_settings)
    config = {
        "name": name,
        **_convert_to_json(agent_settings),
        "agent_code": provenance.hexdigest()[:8],
    }
    task = _add_manifest(_add_manifest(task, provenance), Provenance(agent_settings))
    return config, task._replace(factory=factory, agent_settings=agent_settings)


def _add_manifest(task: Task, provenance: Provenance) -> Task:
    return task._replace(manifest=merge_manifests(task.manifest, build_manifest(provenance)))


def _get_main_entry_points(specs: list[EnvSpec]) -> dict[str, Any]:
    """Return the entry points of ``specs`` that the running script defines, by their names."""
    return {
        name.removeprefix("__main__:"): creator
        for spec in specs
        for name, creator in load_entry_points(spec).items()
        if name.startswith("__main__:")
    }


def _convert_to_json(value: Any) -> Any:
    """Convert ``value`` to JSON data. A large array or any other object becomes its hash."""
    if isinstance(value, Questions):
        return hash_json({"questions": describe_questions(value)})
    if isinstance(value, np.ndarray | np.generic) and value.size <= 100:
        return _convert_to_json(value.tolist())
    if isinstance(value, list | tuple):
        return [_convert_to_json(part) for part in value]
    if isinstance(value, dict):
        return {str(key): _convert_to_json(part) for key, part in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, PathLike):
        return fspath(value)
    return f"{getattr(value, '__name__', type(value).__name__)} {Provenance(value).hexdigest()[:8]}"


def _parse_seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(parse_integer("seeds", seeds, 1, MAX_RUNS)))
    seed_list = [parse_integer("seed", seed) for seed in islice(seeds, MAX_RUNS + 1)]
    parse_integer("the number of seeds", len(seed_list), 1, MAX_RUNS)
    return seed_list


def _convert_to_list(values: Any) -> list[Any]:
    if isinstance(values, Iterator):
        raise TypeError("a sweep reads its values more than once, so pass lists, not iterators")
    is_single = isinstance(values, str | Questions | Mapping) or not isinstance(values, Iterable)
    is_single = is_single or hasattr(values, "columns")  # a DataFrame
    return [values] if is_single else list(values)


def _expand_grid(settings: Mapping[str, Any]) -> list[Json]:
    is_table = hasattr(settings.get("data"), "shape")  # one value, not a list of rows
    axes = (
        [v] if name == "data" and is_table else _convert_to_list(v) for name, v in settings.items()
    )
    combinations = product(*axes)
    return [dict(zip(settings, values, strict=True)) for values in combinations]
