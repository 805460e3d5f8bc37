"""PPO's return with each memory method: python -m benchmarks.policies [part …]

Finished runs are stored in runs/policies/, so an interrupted part resumes. A change to the library
recomputes the runs with a predictor, and keeps the baselines. With --env, the same comparison runs
on your own environment.
"""

from benchmarks.policies.comparison import SEEDS, STEPS, Comparison
from benchmarks.policies.tasks import POPGYM, PPO_PRESETS, Task
from benchmarks.policies.timing import time_training
from benchmarks.policies.training import PSU
from benchmarks.report import make_benchmark, make_parser, parse_parts

PARTS = {
    "popgym": Comparison.train_on_popgym,
    "baselines": Comparison.train_baselines,
    "long_run": Comparison.train_longer,
    "variants": Comparison.train_on_variants,
    "mujoco": Comparison.train_on_mujoco,
    "goal": Comparison.train_on_goal,
    "belief": Comparison.train_on_belief,
    "mazes": Comparison.train_on_mazes,
    "minigrid": Comparison.train_on_minigrid,
    "defaults": Comparison.train_with_defaults,
    "replay": Comparison.train_off_policy,
    "inputs": Comparison.compare_inputs,
    "wrappers": Comparison.compare_wrappers,
    "ablation": Comparison.compare_ablations,
    "step_time": lambda comparison: time_training(comparison.benchmark),
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--env", metavar="ID", help="compare on this id, such as mine:Maze-v0, into runs/policies"
    )
    parser.add_argument(
        "--ppo",
        choices=PPO_PRESETS,
        default="long_horizon",
        help="PPO's settings for --env (default: long_horizon)",
    )
    parser.add_argument("--steps", type=float, help="for --env (default: 5e5) and popgym (3e5)")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=SEEDS[PSU], help="of the runs with a memory"
    )
    parser.add_argument(
        "--jobs", type=int, default=-1, help="processes; 0 reports stored runs only"
    )
    parser.add_argument(
        "--tasks", nargs="+", choices=POPGYM, default=POPGYM, metavar="NAME", help="of POPGym"
    )
    options, selected_parts = parse_parts(parser, list(PARTS))
    benchmark = make_benchmark("policies", options.smoke_test)
    if options.env:
        benchmark = benchmark._replace(output_directory=benchmark.run_directory / "policies")
        comparison = Comparison(benchmark, options)
        task = Task(options.env, options.ppo)
        table = comparison.compare_methods(task, int(options.steps or STEPS))
        benchmark.save_table(table, "custom")
    else:
        comparison = Comparison(benchmark, options)
        for part in selected_parts:
            benchmark.save_table(PARTS[part](comparison), part)


if __name__ == "__main__":
    main()
