"""Execution of one run of a sweep."""

import copy
import sys
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from psu_agents.agent import make_agent
from psu_agents.config.agent_spec import CustomModules
from psu_agents.core.errors import DivergenceError
from psu_agents.experiments.result import Result
from psu_agents.experiments.running import run
from psu_agents.experiments.sweeps.imports import get_definition
from psu_agents.experiments.sweeps.provenance import hash_library
from psu_agents.experiments.sweeps.tracebacks import format_failure
from psu_agents.experiments.sweeps.verification import (
    InputMismatchError,
    Manifest,
    verify_env,
    verify_files,
    verify_modules,
)
from psu_agents.formats.runs import ALL_QUESTIONS, Json, Record
from psu_agents.inputs.environments import apply_wrappers
from ringcompass_envs import Questions


class Task(NamedTuple):
    """The objects that runs share. Specs are included, so workers need not register any id."""

    spec: EnvSpec
    env_settings: dict[str, Any]  # keyword arguments for gym.make
    referenced_specs: list[EnvSpec]  # of the ids that the environment's code refers to
    main_entry_points: dict[str, Any]  # defined in the caller's __main__, which no worker imports
    questions: Questions
    library_hash: str
    wrappers: list[Any]
    manifest: Manifest
    factory: Any = None  # of a custom learner
    agent_settings: Any = None  # for ``factory``, or for make_agent with custom modules


class Job(NamedTuple):
    """One run. The hash of ``configuration`` is the key under which it is stored."""

    configuration: Json
    task: Task

    @property
    def seed(self) -> int:
        return self.configuration["agent"]["seed"]

    def create_error_record(self, error: str, status: str = "failed") -> Record:
        return Record(self.configuration, {"status": status, "error": error}, {})


def create_env(job: Job) -> gym.Env:
    task = job.task
    if task.library_hash != hash_library():
        raise InputMismatchError("this worker's version of ringcompass differs from the caller's")
    gym.registry.update({spec.id: spec for spec in task.referenced_specs})
    vars(sys.modules["__main__"]).update(task.main_entry_points)
    return apply_wrappers(gym.make(task.spec, **copy.deepcopy(task.env_settings)), task.wrappers)


def create_agent(job: Job, env: gym.Env) -> Any:
    task = job.task
    factory = task.factory or make_agent
    settings = job.configuration["agent"] if task.agent_settings is None else task.agent_settings
    return factory(env, questions=task.questions, **copy.deepcopy(settings) | {"seed": job.seed})


def run_job(job: Job, agent: Any, env: gym.Env, **run_options: Any) -> tuple[Result, Record]:
    """Call ``run`` with the job's configuration, and return its result and the record to store."""
    configuration = job.configuration
    run_options |= {name: configuration[name] for name in ("steps", "policy", "groups")}
    result = run(agent, env, seed=job.seed, **run_options)
    outcome = {
        "status": "done",
        "weight_count": getattr(agent, "weight_count", None),
        "oracle": result.errors is not None,
        "seconds": result.seconds,
        **result.summary(),
    }
    return result, Record(
        configuration, outcome, {ALL_QUESTIONS: result.curve, **result.group_errors}
    )


def try_run_job(job: Job, *, on_worker: bool = False) -> Record:
    """Return the run's record, whether it finishes, diverges or raises.

    The inputs are verified before the run, to fail early, and after it, because files may be read
    and modules imported at any step. Only a worker can have other modules than the caller.
    """
    manifest = job.task.manifest
    try:
        verify_files(manifest)
        with create_env(job) as env:
            if on_worker:
                verify_modules(manifest)
            verify_env(manifest, env, lambda: create_env(job))
            try:
                _, record = run_job(job, create_agent(job, env), env)
            except DivergenceError as error:
                record = job.create_error_record(str(error), status="diverged")
        verify_files(manifest)
        if on_worker:
            verify_modules(manifest)
    except (Exception, SystemExit) as error:
        return job.create_error_record(format_failure(error, _get_extension_modules(job.task)))
    return record


def get_custom_agent_code(task: Task) -> list[Any]:
    """Return the task's custom learner, or its custom cell and memory module."""
    if task.factory:
        return [task.factory]
    settings = task.agent_settings or {}
    return [settings[keyword] for keyword in CustomModules._fields if keyword in settings]


def _get_extension_modules(task: Task) -> list[str]:
    """Return the modules that define the task's custom agent code and wrappers."""
    extensions = [*get_custom_agent_code(task), *task.wrappers]
    return [get_definition(code).__module__ for code in extensions]
