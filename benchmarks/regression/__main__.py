"""Speed relative to another checkout: python -m benchmarks.regression DIRECTORY

The two checkouts alternate on one core, call by call. Each figure is the minimum of four timings.
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks.regression.calls import TIMERS
from benchmarks.report import ROOT, make_benchmark, make_parser

REPEATS = 4


def _start_worker(checkout: Path) -> subprocess.Popen[str]:
    """Start a process that imports the library from ``checkout``, and the benchmarks from here."""
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); import benchmarks;"
        f"sys.path[0] = {str(checkout.resolve())!r};"
        "from benchmarks.regression.calls import serve_requests; serve_requests()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], text=True, bufsize=1, **pipes)


def _request_timing(worker: subprocess.Popen[str], call: str) -> float:
    print(call, file=worker.stdin)
    return float(worker.stdout.readline())


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="time only the calls whose name contains TEXT"
    )
    options = parser.parse_args()
    if not (options.baseline / "psu_agents").is_dir():
        parser.error(f"{options.baseline} has no psu_agents/; pass a checkout of this project")
    calls = [call for call in TIMERS if options.only in call]
    if not calls:
        parser.error(f"--only {options.only!r} matches no call in benchmarks/regression/calls.py")
    benchmark = make_benchmark("speed", options.smoke_test)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    with _start_worker(options.baseline) as baseline, _start_worker(ROOT) as current:
        for call in benchmark.limit_cases(calls):
            timings = [
                (_request_timing(baseline, call), _request_timing(current, call))
                for _ in benchmark.limit_cases(range(REPEATS))
            ]
            rows.append((call, *map(min, zip(*timings, strict=True))))
    table = pd.DataFrame(rows, columns=["call", "baseline_us", "current_us"])
    table["ratio"] = table["current_us"] / table["baseline_us"]
    benchmark.save_table(table, "regression")


if __name__ == "__main__":
    main()
