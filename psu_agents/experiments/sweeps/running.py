"""``run_sweep``: computes the missing runs in parallel, and stores each as it finishes."""

import sys
from collections.abc import Iterable
from contextlib import closing
from os import PathLike

from tqdm.auto import tqdm

from psu_agents.experiments.sweeps import workers
from psu_agents.experiments.sweeps.planning import Sweep, plan_jobs
from psu_agents.experiments.sweeps.tables import SweepResults
from psu_agents.formats.runs import Store


def run_sweep(
    sweeps: Sweep | Iterable[Sweep],
    folder: str | PathLike[str] | None = None,
    *,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
) -> SweepResults:
    """Compute the runs that are not yet stored in ``folder``, and return all runs of ``sweeps``.

    Args:
        folder: the directory in which each run is stored as it finishes; None stores nothing.
        jobs: the number of worker processes; -1 for one per core, and 1 to run in this process.
        scheduler: the address of a Dask scheduler, to run on its workers instead.
        progress: show a progress bar.
    """
    planned_jobs = plan_jobs([sweeps] if isinstance(sweeps, Sweep) else sweeps)
    return run_jobs(planned_jobs, folder, jobs, scheduler, progress)


def run_jobs(
    jobs: workers.JobsByKey,
    output_directory: str | PathLike[str] | None,
    n_jobs: int,
    scheduler: str | None,
    progress: bool,
) -> SweepResults:
    """``run_sweep`` for jobs that are already planned."""
    store = None if output_directory is None else Store(output_directory)
    records = store.read_completed(iter(jobs)) if store else {}
    # Seed by seed, so that an interrupted sweep is balanced and the time estimate is accurate.
    missing_keys = sorted(jobs.keys() - records.keys(), key=lambda key: (jobs[key].seed, key))
    missing_jobs = {key: jobs[key] for key in missing_keys}
    if missing_jobs and scheduler:
        completed_runs = workers.run_on_dask(missing_jobs, scheduler)
    elif n_jobs != 1:
        completed_runs = workers.run_in_processes(missing_jobs, n_jobs)
    else:
        completed_runs = workers.run_serially(missing_jobs)
    bar = tqdm(total=len(jobs), initial=len(records), unit="run", smoothing=0, disable=not progress)
    reported_errors: set[str] = set()
    with bar, closing(completed_runs):
        for key, record in completed_runs:
            if record.outcome["status"] == "failed":  # not stored, so the next sweep retries it
                error = record.outcome["error"]
                message = error.partition("\n")[0] if error in reported_errors else error
                bar.write(f"a run on {record.configuration['env']} failed: {message}", sys.stderr)
                reported_errors.add(error)
            elif store:
                store.write_record(key, record)
                record = record._replace(curves=None)
            records[key] = record
            bar.update()
    return SweepResults({key: records[key] for key in jobs}, store)
