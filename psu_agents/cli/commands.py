"""Implementations of ``psu-agents run`` and ``psu-agents show``."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from psu_agents.agent import Agent
from psu_agents.cli.checkpointing import save_checkpoints
from psu_agents.cli.table_predictions import run_table_job
from psu_agents.config.agent_spec import CustomModules
from psu_agents.experiments.animation import MAX_FRAMES, draw_episode
from psu_agents.experiments.predictions import plot_predictions
from psu_agents.experiments.result import UNSCORED_MESSAGE, Result
from psu_agents.experiments.running import run
from psu_agents.experiments.sweeps.imports import import_object
from psu_agents.experiments.sweeps.jobs import Job, create_agent, create_env, run_job
from psu_agents.experiments.sweeps.planning import MAX_RUNS, Sweep, plan_jobs
from psu_agents.experiments.sweeps.running import run_jobs
from psu_agents.experiments.sweeps.tables import SweepResults
from psu_agents.formats.files import atomic_write, check_writable
from psu_agents.saving import load_agent
from ringcompass_envs.arguments import parse_integer, parse_number

_FIGURE_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
_MAX_PRINTED_ROWS = 30


def execute_run(options: Namespace) -> int:
    output = _validate_output_path(options.output, _FIGURE_FORMATS)
    _check_distinct_paths(options, "output", "save", "predictions")
    _check_distinct_paths(options, "output", "load", "predictions")
    loaded_agent = _load_saved_agent(options)
    sweep = _build_sweep(options, options.agent, options.seeds, loaded_agent)
    jobs = plan_jobs([sweep])
    _check_inputs_not_overwritten(options, jobs.values())
    if len(jobs) == 1 and not options.folder:
        results = _run_single_job(*next(iter(jobs.items())), options, loaded_agent)
    elif single_run_options := [
        name for name in ("save", "load", "predictions") if getattr(options, name)
    ]:
        raise ValueError(
            f"--{single_run_options[0]} takes one learner, setting and one seed, without --folder"
        )
    else:
        results = run_jobs(jobs, options.folder, options.jobs, None, sys.stderr.isatty())
    print(results.ranking())
    if results.select(status="done").table["accuracy"].isna().any():
        print(f"In some runs, {UNSCORED_MESSAGE}" if len(jobs) > 1 else f"Note: {UNSCORED_MESSAGE}")
    _save_figure(results.plot_curves(), output, "learning curve")
    return int((results.table["status"] != "done").any())


def execute_show(options: Namespace) -> int:
    output = _validate_output_path(options.output, ("gif",))
    frames = parse_integer("--frames", options.frames, 1, MAX_FRAMES)
    _check_distinct_paths(options, "output", "load")
    if options.load and options.steps:
        raise ValueError("--load draws the agent as it was saved; leave out --steps")
    env_settings = [(name, value) for name, value in options.env_set if name != "render_mode"]
    options.env_set = [*env_settings, ("render_mode", "rgb_array")]
    agent = _load_saved_agent(options)
    options.seed = options.seed or 0
    job, *other_jobs = plan_jobs(
        [_build_sweep(options, options.agent and [options.agent], 1, agent)]
    ).values()
    if other_jobs:
        raise ValueError("show draws one agent; give each setting one value")
    with create_env(job) as env:
        env.reset(seed=job.seed)
        env.render()  # raises before training if the renderer is missing
        if agent is None:
            agent = create_agent(job, env)
            run(agent, env, options.steps, seed=job.seed, progress=sys.stderr.isatty())
        draw_episode(agent, env, output, frames, seed=job.seed)
    print(f"Drew the episode in {output}")
    return 0


def _load_saved_agent(options: Namespace) -> Agent | None:
    if not options.load:
        return None
    if options.agent or _collect_agent_settings(options).keys() - set(CustomModules._fields):
        raise ValueError("--load takes the agent as it was saved; leave out its name and settings")
    questions = import_object(options.questions)
    if callable(questions):
        raise ValueError("with --load, --questions must name the list that the agent learned")
    custom = {name: import_object(getattr(options, name)) for name in CustomModules._fields}
    return load_agent(options.load, questions=questions, **custom)


def _build_sweep(
    options: Namespace, agents: list[str] | None, seeds: Any, loaded_agent: Agent | None
) -> Sweep:
    settings = _collect_agent_settings(options)
    env_settings = _group_by_name(options.env_set)
    questions = options.questions
    # A loaded agent has already trained on seed 0.
    default_seed = loaded_agent.steps if loaded_agent else 0
    first_seed = parse_integer("--seed", default_seed if options.seed is None else options.seed)
    if loaded_agent:
        config = loaded_agent.config  # the job only describes the run, and builds no agent
        saved_settings = {name: [config[name]] for name in config if name not in ("seed", "scales")}
        agents = saved_settings.pop("name")
        questions = loaded_agent.questions
        settings |= saved_settings
        if options.env == "Series-v0" and loaded_agent.column_names:  # ignore any other columns
            env_settings.setdefault("columns", [list(loaded_agent.column_names)])
    return Sweep(
        options.env,
        [name for value in agents or ["recommended"] for name in value.split(",") if name],
        settings,
        range(first_seed, first_seed + parse_integer("--seeds", seeds, 1, MAX_RUNS)),
        options.steps,
        env_settings,
        questions,
        wrappers=options.wrapper,
    )


def _run_single_job(key: str, job: Job, options: Namespace, agent: Any) -> SweepResults:
    save_path = options.save and _validate_output_path(options.save)
    formats = ("csv", *_FIGURE_FORMATS)
    predictions_path = options.predictions and _validate_output_path(options.predictions, formats)
    writes_csv = predictions_path and predictions_path.suffix.lower() == ".csv"
    execute_job = partial(run_table_job, path=predictions_path) if writes_csv else run_job
    with create_env(job) as env, warnings.catch_warnings():
        warnings.filterwarnings("ignore", UNSCORED_MESSAGE[:30])  # it is printed under the summary
        agent = agent or create_agent(job, env)
        with save_checkpoints(agent, save_path, options.save_every) as run_options:
            run_options["progress"] = sys.stderr.isatty()
            result, record = execute_job(job, agent, env, **run_options)
    if result.return_errors:
        print(_format_question_errors(result), end="\n\n")
    if predictions_path and not writes_csv:
        _save_figure(plot_predictions(result), predictions_path, "predictions")
    return SweepResults({key: record}, None)


def _save_figure(figure: Any, path: Path, description: str) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
    print(f"Drew the {description} in {path}")


def _check_distinct_paths(options: Namespace, *names: str) -> None:
    options_by_path: dict[Path, str] = {}
    for name in names:
        if value := getattr(options, name):
            other = options_by_path.setdefault(Path(value).expanduser().resolve(), name)
            if other != name:
                raise ValueError(
                    f"--{name} and --{other} both name {value}; give each its own file"
                )


def _check_inputs_not_overwritten(options: Namespace, jobs: Iterable[Job]) -> None:
    input_paths = {Path(path).expanduser() for job in jobs for path in job.task.manifest.files}
    for name in ("output", "save", "predictions"):
        path = Path(getattr(options, name) or "").expanduser()
        if path.is_file() and any(map(path.samefile, input_paths)):
            raise ValueError(f"--{name} {path} would overwrite an input; choose another file")


def _collect_agent_settings(options: Namespace) -> dict[str, list[Any]]:
    option_values = {"hidden_size": options.hidden_size, "step_size": options.step_size}
    pairs: list[tuple[str, Any]] = [
        (name, _parse_number(part))
        for name, value in option_values.items()
        for text in value
        for part in text.split(",")
        if part
    ]
    pairs += [(name, value) for name in CustomModules._fields if (value := getattr(options, name))]
    return _group_by_name([*options.set, *pairs])


def _parse_number(text: str) -> int | float:
    """Parse here, since a custom learner would otherwise receive the string."""
    return int(text) if text.isdecimal() else parse_number("each size", text)


def _group_by_name(pairs: list[tuple[str, Any]]) -> dict[str, list[Any]]:
    return {name: [value for key, value in pairs if key == name] for name, _ in pairs}


def _validate_output_path(name: str, formats: tuple[str, ...] = ()) -> Path:
    """Validate an output file's suffix and directory before the run starts."""
    path = Path(name).expanduser()
    if formats and path.suffix[1:].lower() not in formats:
        raise ValueError(f"{name} must end in .{' or .'.join(formats)}")
    if path.is_dir():
        raise IsADirectoryError(f"{name} is a directory; pass a file name")
    check_writable(path.parent)
    return path


def _format_question_errors(result: Result) -> str:
    table = result.table().to_string(
        max_rows=_MAX_PRINTED_ROWS, float_format="{:.3g}".format, na_rep="-"
    )
    return (
        f"RMSE against the returns of the last fifth, beside the baselines':\n{table}\n"
        f"ratio over all questions: {result.curve[-1]:.3g}"
    )
