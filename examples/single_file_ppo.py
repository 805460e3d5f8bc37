"""PPO in one file, in the style of CleanRL, with a memory from one wrapper. It needs no SB3."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor, nn
from torch.distributions import Categorical

from psu_agents import PSUVectorObservation

ENV_COUNT = 8
ROLLOUT_STEPS = 128
EPOCHS = 8
MINIBATCH_SIZE = 512
LEARNING_RATE = 2e-3
GAMMA = 0.95
GAE_LAMBDA = 0.8
CLIP_RANGE = 0.2
ENTROPY_WEIGHT = 0.01


def create_mlp(input_size: int, output_size: int, output_gain: float) -> nn.Module:
    layers = [nn.Linear(input_size, 64), nn.Linear(64, 64), nn.Linear(64, output_size)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, output_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


def compute_advantages(rewards: Tensor, values: Tensor, dones: Tensor) -> Tensor:
    """Generalized advantage estimation. ``values`` has one more row than the others."""
    advantages = torch.zeros_like(values)
    for t in reversed(range(len(rewards))):
        discount = GAMMA * (1 - dones[t])
        error = rewards[t] + discount * values[t + 1] - values[t]
        advantages[t] = error + discount * GAE_LAMBDA * advantages[t + 1]
    return advantages[:-1]


def train_policy(env_id: str, total_steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    envs = gym.make_vec(env_id, ENV_COUNT, "sync", {"autoreset_mode": AutoresetMode.SAME_STEP})
    envs = PSUVectorObservation(envs, seed=seed)  # the only line that concerns the memory
    input_size = envs.single_observation_space.shape[0]
    actor = create_mlp(input_size, envs.single_action_space.n, 0.01)
    critic = create_mlp(input_size, 1, 1.0)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, eps=1e-5)

    observation = torch.tensor(envs.reset(seed=seed)[0])
    running_returns = np.zeros(ENV_COUNT)
    episode_returns = []
    iteration_count = total_steps // (ENV_COUNT * ROLLOUT_STEPS)
    for iteration in range(iteration_count):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - iteration / iteration_count)
        rollout = []
        with torch.no_grad():
            for _ in range(ROLLOUT_STEPS):
                policy = Categorical(logits=actor(observation))
                action = policy.sample()
                features, reward, terminated, truncated, _ = envs.step(action.numpy())
                done = terminated | truncated
                outcome = torch.tensor(np.array([reward, done], np.float32))
                rollout.append((observation, action, policy.log_prob(action), *outcome))
                observation = torch.tensor(features)
                running_returns += reward
                episode_returns += running_returns[done].tolist()
                running_returns[done] = 0
            observations, actions, log_probs, rewards, dones = map(
                torch.stack, zip(*rollout, strict=True)
            )
            values = critic(torch.cat([observations, observation[None]]))[..., 0]
            advantages = compute_advantages(rewards / (rewards.std() + 1e-8), values, dones)
        batch = observations, actions, log_probs, advantages, advantages + values[:-1]
        batch = [tensor.flatten(0, 1) for tensor in batch]

        for _ in range(EPOCHS):
            for indices in torch.randperm(ENV_COUNT * ROLLOUT_STEPS).split(MINIBATCH_SIZE):
                x, action, old_log_prob, advantage, target = (part[indices] for part in batch)
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                policy = Categorical(logits=actor(x))
                ratio = (policy.log_prob(action) - old_log_prob).exp()
                clipped = ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
                loss = -torch.minimum(ratio * advantage, clipped * advantage)
                loss += 0.5 * (critic(x)[:, 0] - target) ** 2 - ENTROPY_WEIGHT * policy.entropy()
                optimizer.zero_grad()
                loss.mean().backward()
                nn.utils.clip_grad_norm_(parameters, 0.5)
                optimizer.step()
        if episode_returns and (iteration_count - 1 - iteration) % 10 == 0:
            step_count = (iteration + 1) * ENV_COUNT * ROLLOUT_STEPS
            print(f"{step_count} steps: return {np.mean(episode_returns[-100:]):.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="popgym:popgym-RepeatPreviousMedium-v0")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=101)
    options = parser.parse_args()
    train_policy(options.env, options.steps, options.seed)
