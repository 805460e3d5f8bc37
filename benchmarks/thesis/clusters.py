"""Figure 3.5, and a count of the clusters that it shows."""

from collections.abc import Sequence
from itertools import product

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from sklearn.manifold import TSNE

from benchmarks.thesis.settings import BEST_SETTINGS, SCENARIOS, WORLD_TITLES
from psu_agents import make_agent, run
from psu_agents.plots import PALETTE, add_legend, panels

START_STEPS = (35_000, 45_000, 65_000, 95_000)
SAMPLE_COUNT = 500
FIGURE_ROWS = {
    "predictive states": ("predictive", "state"),
    "simple RNN's states": ("srnn", "state"),
    "simple RNN's predictions": ("srnn", "predictions"),
}


def _collect_samples(scenario: str, name: str, start_step: int, seed: int) -> dict[str, np.ndarray]:
    """Record a learning agent for ``SAMPLE_COUNT`` steps after ``start_step``."""
    env = gym.make(SCENARIOS[scenario])
    behaviour = env.unwrapped.behaviour
    agent = make_agent(env, name, seed=seed, behaviour=behaviour, **BEST_SETTINGS[scenario, name])
    run(agent, env, start_step, seed=seed)
    samples = {"predictions": [], "state": [], "env_state": []}
    for action in np.random.default_rng(seed).choice(len(behaviour), SAMPLE_COUNT, p=behaviour):
        observation, *_, info = env.step(action)
        samples["predictions"].append(agent.step(action, observation))
        samples["state"].append(agent.state)
        samples["env_state"].append(info["state"])
    return {key: np.array(values) for key, values in samples.items()}


def count_clusters(scenario: str, name: str, start_step: int, seed: int) -> int:
    """Count average-linkage clusters of the agent's state, cut at a fifth of the max distance."""
    distances = pdist(_collect_samples(scenario, name, start_step, seed)["state"])
    return int(fcluster(linkage(distances, "average"), distances.max() / 5, "distance").max())


def plot_embeddings(seed: int, start_steps: Sequence[int]) -> Figure:
    cases = list(product(FIGURE_ROWS, start_steps))
    figure, axes = panels([f"{label}, from step {step:,}" for label, step in cases], columns=4)
    figure.set_size_inches(15, 9.5)
    for panel, (label, start_step) in zip(axes, cases, strict=True):
        name, key = FIGURE_ROWS[label]
        samples = _collect_samples("R6", name, start_step, seed)
        embeddings = TSNE(random_state=0).fit_transform(samples[key])
        for state, (letter, marker) in enumerate(zip("ABCDE", "os^Dv", strict=True)):
            points = embeddings[samples["env_state"] == state]
            panel.scatter(*points.T, 12, PALETTE[state], marker, label=f"state {letter}", alpha=0.7)
        panel.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    add_legend(figure, columns=5, note=f"{WORLD_TITLES['R6']}, one seed.")
    return figure
