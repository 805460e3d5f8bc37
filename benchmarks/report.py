"""The command line and the output files that all benchmarks share."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
RUN_DIRECTORY = ROOT / "runs"
RESULTS_DIRECTORY = ROOT / "benchmarks" / "results"


class Benchmark(NamedTuple):
    """One invocation of a benchmark.

    Attributes:
        output_directory: receives the tables and figures.
        run_directory: stores finished runs, so that an interrupted benchmark resumes.
        smoke_test: whether to shrink every size, only to check that the code runs.
    """

    output_directory: Path
    run_directory: Path = RUN_DIRECTORY
    smoke_test: bool = False

    def limit_steps(self, steps: float, smoke_test_limit: int = 200) -> int:
        """Return ``steps``, or at most ``smoke_test_limit`` in a smoke test."""
        return min(int(steps), smoke_test_limit) if self.smoke_test else int(steps)

    def limit_cases[T](self, cases: Iterable[T], smoke_test_limit: int = 1) -> list[T]:
        """Return all ``cases``, or the first ``smoke_test_limit`` in a smoke test."""
        return list(cases)[: smoke_test_limit if self.smoke_test else None]

    def save_table(self, table: Any, name: str, show: bool = True) -> None:
        self.output_directory.mkdir(parents=True, exist_ok=True)
        table.to_csv(self.output_directory / f"{name}.csv", index=False, float_format="%.4g")
        if show:
            text = table.to_string(index=False, float_format="{:.4g}".format)
            print(f"\n{name}\n{text}", flush=True)

    def save_figure(self, figure: Any, name: str) -> None:
        self.output_directory.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.output_directory / f"{name}.png", dpi=100)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--smoke-test", type=Path, metavar="DIR", help="run on tiny sizes, and write into DIR"
    )
    return parser


def make_benchmark(name: str, smoke_test_directory: Path | None) -> Benchmark:
    if smoke_test_directory is None:
        return Benchmark(RESULTS_DIRECTORY / name)
    return Benchmark(smoke_test_directory, smoke_test_directory / "runs", smoke_test=True)


def parse_parts(
    parser: argparse.ArgumentParser, names: list[str]
) -> tuple[argparse.Namespace, list[str]]:
    """Parse the command line. Return the options, and the selected parts in ``names``' order."""
    parser.add_argument(
        "parts", nargs="*", metavar="part", help=f"{', '.join(names)} (default: all)"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(names)}")
    return options, [name for name in names if name in (options.parts or names)]


def run_parts(
    description: str | None, name: str, parts: Mapping[str, Callable[[Benchmark], Any]]
) -> None:
    """Run the selected ``parts``, and save the table that each returns under the part's name."""
    options, selected_parts = parse_parts(make_parser(description), list(parts))
    benchmark = make_benchmark(name, options.smoke_test)
    for part in selected_parts:
        benchmark.save_table(parts[part](benchmark), part)
