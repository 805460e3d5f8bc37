"""Entry point and argument parser of ``psu-agents``. Slow imports are deferred for ``--help``."""

import ast
import signal
import sys
import traceback
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from psu_agents.cli.signals import STOP_SIGNALS, StopSignal, raise_stop_signal


def console() -> None:
    """Entry point of the ``psu-agents`` script."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, raise_stop_signal)
    sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = _parse_arguments(arguments)
    try:
        from psu_agents.cli import commands, precompiling

        if options.command == "compile":
            return precompiling.execute_compile(options)
        if options.command == "run":
            return commands.execute_run(options)
        return commands.execute_show(options)
    except KeyboardInterrupt as stop:
        print("\npsu-agents: stopped", file=sys.stderr)
        return stop.exit_status if isinstance(stop, StopSignal) else 128 + signal.SIGINT
    except Exception as error:
        _report_error(error, options)
        return 2


def _report_error(error: Exception, options: Namespace) -> None:
    from psu_agents.experiments.sweeps.tracebacks import is_argument_error

    agents = options.agent if isinstance(options.agent, list) else [options.agent]
    references = [*agents, options.cell, options.memory, options.questions, *options.wrapper]
    names = ",".join(filter(None, references))
    modules = [name.rpartition(":")[0] for name in names.split(",") if ":" in name]
    if not is_argument_error(error, modules):
        traceback.print_exception(error)
        return
    settings = " ".join(f"{name}={value!r}" for name, value in options.env_set)
    hint = f" (Is --env-set {settings} right?)" if settings and isinstance(error, TypeError) else ""
    print(f"psu-agents: {error}{hint}", file=sys.stderr)


def _parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.command == "compile":
        return options
    # An option with nargs="+" also consumes an environment id that follows its numbers.
    for values in (options.hidden_size, options.step_size):
        if options.env is None and len(values) > 1 and values[-1][:1].isalpha():
            options.env = values.pop()
    if options.env is None:
        parser.error("name an environment, as in psu-agents run CompassWorld-C9-v0 --agent lstm")
    return options


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "psu-agents", description="Learn predictions online on a Gymnasium environment."
    )
    parser.add_argument("--version", action="version", version=version("ringcompass"))
    commands = parser.add_subparsers(dest="command", required=True)

    run_parser = _add_command(
        commands, "run", "learn, print the errors and draw the learning curves"
    )
    add_argument = run_parser.add_argument
    add_argument(
        "--agent",
        "--agents",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="learners to compare, such as psu-lstm mine:Learner (default: the recommended one)",
    )
    add_argument("--seeds", default="1", metavar="N", help="runs of each learner (default: 1)")
    add_argument(
        "--jobs", default=-1, type=int, metavar="N", help="processes (default: one per core)"
    )
    add_argument(
        "--folder", metavar="DIR", help="store each run here, and reuse those that are stored"
    )
    add_argument(
        "--save",
        metavar="FILE",
        help="save the agent: periodically, at the end, on Ctrl-C or SIGTERM",
    )
    add_argument("--save-every", default="60", metavar="SECONDS", help="(default: %(default)s)")
    add_argument("--load", metavar="FILE", help="resume from a saved agent")
    add_argument(
        "--output",
        "--plot",
        default="learning-curve.png",
        metavar="FILE",
        help="the figure (default: %(default)s)",
    )
    add_argument(
        "--predictions",
        metavar="FILE",
        help="FILE.csv: write a table's predictions for each row; FILE.png: plot late predictions "
        "and returns (one learner and one seed)",
    )

    show_parser = _add_command(
        commands, "show", "draw an episode as a GIF, with predictions and true answers"
    )
    add_argument = show_parser.add_argument
    add_argument(
        "--agent", metavar="NAME", help="the learner to train (default: the recommended one)"
    )
    add_argument("--load", metavar="FILE", help="draw a saved agent instead of training one")
    add_argument("--frames", default="60", metavar="N", help="steps to draw (default: %(default)s)")
    add_argument(
        "--output", default="episode.gif", metavar="FILE", help="the GIF (default: %(default)s)"
    )

    summary = "fill the cache of compiled kernels, as for a Docker image or a cluster"
    compile_parser = commands.add_parser("compile", help=summary, description=summary)
    compile_parser.set_defaults(memory=None, questions=None, wrapper=[], env_set=[])
    add_argument = compile_parser.add_argument
    add_argument(
        "--agent",
        nargs="+",
        metavar="NAME",
        help="the learners (default: the recommended one, which MemoryPPO also uses)",
    )
    add_argument("--cell", metavar="MODULE:NAME", help="a torch cell")
    add_argument(
        "--set",
        action="append",
        default=[],
        type=_parse_assignment,
        metavar="NAME=VALUE",
        help="a setting of the agent, such as rule=windowed",
    )
    return parser


def _add_command(commands: Any, name: str, summary: str) -> ArgumentParser:
    """Add a subcommand with the options that ``run`` and ``show`` share."""
    parser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
    )
    add_argument = parser.add_argument
    pair_options = {"action": "extend", "default": [], "metavar": "NAME=VALUE"}
    add_argument(
        "env",
        nargs="?",
        help="a Gymnasium id, such as CompassWorld-C9-v0, CartPole-v1 or module:Id-v0",
    )
    add_argument(
        "--steps",
        metavar="N",
        help="such as 1e6 (default: the environment's full run, or else 100,000)",
    )
    add_argument(
        "--seed", metavar="N", help="the first seed (default: 0, or a loaded agent's steps)"
    )
    list_options = {"nargs": "+", "action": "extend", "default": []}
    add_argument("--hidden-size", metavar="N", help="the units of the network", **list_options)
    add_argument("--step-size", metavar="X", help="the step size", **list_options)
    add_argument(
        "--set",
        help="any other setting of the agent, such as rule=windowed or window=8,16",
        type=_parse_alternatives,
        **pair_options,
    )
    add_argument(
        "--env-set",
        help="a keyword for gym.make, such as size=10; repeat it to compare",
        type=lambda text: [_parse_assignment(text)],
        **pair_options,
    )
    add_argument(
        "--wrapper",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="wrap the environment",
    )
    add_argument(
        "--questions",
        metavar="MODULE:NAME",
        help="a list of questions, or a function of the environment",
    )
    add_argument(
        "--cell", metavar="MODULE:NAME", help="a torch cell, for psu-cell or psu-action-cell"
    )
    add_argument("--memory", metavar="MODULE:NAME", help="a torch memory module, for psu-memory")
    return parser


def _parse_alternatives(text: str) -> list[tuple[str, Any]]:
    """Parse NAME=A,B into two pairs. Brackets, quotes and ``behaviour`` keep their commas."""
    name, value = _parse_assignment(text)
    value_text = text.partition("=")[2].strip()
    if name == "behaviour" or value_text[:1] in "([{'\"":
        return [(name, value)]
    return [_parse_assignment(f"{name}={part}") for part in value_text.split(",") if part]


def _parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, such as window=8, not {text!r}")
    constants = {"true": True, "false": False, "none": None}
    try:
        return name.replace("-", "_"), ast.literal_eval(value)
    except SyntaxError, ValueError:
        return name.replace("-", "_"), constants.get(value.lower(), value)
