"""Runs jobs serially, in local processes or on Dask. A job that kills its worker fails alone."""

import json
import os
import signal
import sys
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from multiprocessing import current_process
from typing import Any

import cloudpickle
from joblib import ParallelBackendBase, effective_n_jobs
from joblib.externals.loky import ProcessPoolExecutor, cpu_count

from psu_agents.experiments.sweeps.imports import get_definition
from psu_agents.experiments.sweeps.jobs import Job, get_custom_agent_code, try_run_job
from psu_agents.experiments.sweeps.provenance import is_user_module
from psu_agents.experiments.sweeps.tracebacks import format_failure
from psu_agents.formats.runs import Record

type JobsByKey = dict[str, Job]
type CompletedRuns = Generator[tuple[str, Record]]
type SerializedJob = tuple[str, bytes]  # the configuration as JSON, and the pickled task

_WORKER_DIED = "its worker died, as when memory runs out or the environment crashes or exits"


def run_serially(jobs: JobsByKey) -> CompletedRuns:
    return ((key, try_run_job(job)) for key, job in jobs.items())


def run_in_processes(jobs: JobsByKey, n_jobs: int) -> CompletedRuns:
    """Yield each job's key and record as it completes.

    A worker's death breaks its whole pool, so each worker has a pool of its own. Pools are not
    reused between sweeps, so the workers import the current version of the user's modules.
    """
    worker_count = min(effective_n_jobs(n_jobs), len(jobs))
    if current_process().daemon:  # it cannot have children, and joblib has warned of that
        yield from run_serially(jobs)
        return
    pending_keys = iter(jobs)
    serialized_jobs = _serialize_jobs(jobs)
    running: dict[Future[Record], tuple[str, Any]] = {}

    def submit_next(pool: Any) -> None:
        if (key := next(pending_keys, None)) is not None:
            pool = pool or _create_pool(worker_count)
            running[pool.submit(_run_serialized_job, serialized_jobs[key])] = key, pool
        elif pool:
            pool.shutdown(kill_workers=True)

    try:
        for _ in range(worker_count):
            submit_next(None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, pool = running.pop(future)
                if error := future.exception():
                    pool.shutdown(kill_workers=True)
                submit_next(None if error else pool)
                yield key, _create_failure_record(jobs[key], error) if error else future.result()
    finally:
        for _, pool in running.values():
            pool.shutdown(kill_workers=True)


def run_on_dask(jobs: JobsByKey, scheduler: str) -> CompletedRuns:
    """Yield each job's key and record as it completes.

    Dask raises ``KilledWorker`` for every task that a dead worker held, so each is retried alone.
    """
    from distributed import Client, KilledWorker, as_completed

    with _pickle_learners_by_value(jobs):
        serialized_jobs = _serialize_jobs(jobs)

    def run_batch(client: Any, keys: list[str]) -> Iterator[tuple[str, Any]]:
        arguments = [serialized_jobs[key] for key in keys]
        futures = client.map(_run_serialized_job, arguments, pure=False)
        keys_by_future = dict(zip(futures, keys, strict=True))
        for future in as_completed(keys_by_future, loop=client.loop):
            yield keys_by_future.pop(future), future.exception() or future.result()
            future.release()

    with Client(scheduler, set_as_default=False) as client:
        batches = [list(jobs)]
        for keys in batches:
            for key, outcome in run_batch(client, keys):
                if isinstance(outcome, Record):
                    yield key, outcome
                elif isinstance(outcome, KilledWorker) and len(keys) > 1:
                    batches.append([key])
                else:
                    yield key, _create_failure_record(jobs[key], outcome)


@contextmanager
def _pickle_learners_by_value(jobs: JobsByKey) -> Iterator[None]:
    """Include the code of custom learners and modules in pickles, since workers may lack it."""
    factories = (code for job in jobs.values() for code in get_custom_agent_code(job.task))
    module_names = {get_definition(code).__module__ for code in factories}
    module_names -= cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in (sys.modules[name] for name in module_names if is_user_module(name)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _serialize_jobs(jobs: JobsByKey) -> dict[str, SerializedJob]:
    """Pickle each task once. Unpickling inside the job makes its errors fail that run only."""
    tasks = {id(job.task): job.task for job in jobs.values()}
    pickles = {task_id: cloudpickle.dumps(task) for task_id, task in tasks.items()}
    return {
        key: (json.dumps(job.configuration), pickles[id(job.task)]) for key, job in jobs.items()
    }


def _run_serialized_job(serialized_job: SerializedJob) -> Record:
    configuration, task = serialized_job
    return try_run_job(Job(json.loads(configuration), cloudpickle.loads(task)), on_worker=True)


def _create_failure_record(job: Job, error: BaseException) -> Record:
    worker_died = type(error).__name__ in ("KilledWorker", "TerminatedWorkerError")
    return job.create_error_record(_WORKER_DIED if worker_died else format_failure(error))


def _create_pool(worker_count: int) -> Any:
    """Create a pool of one worker, with the caller's thread limits or else a share of the cores."""
    thread_count = str(max(cpu_count() // worker_count, 1))
    defaults = dict.fromkeys(ParallelBackendBase.MAX_NUM_THREADS_VARS, thread_count)
    defaults[ParallelBackendBase.TBB_ENABLE_IPC_VAR] = "1"
    limits = {name: os.environ.get(name, default) for name, default in defaults.items()}
    return ProcessPoolExecutor(1, initializer=_ignore_sigint, env=limits)


def _ignore_sigint() -> None:
    """Ctrl-C reaches the whole process group, and the caller then shuts its workers down."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
