"""Sets wattgate's PPO beside Stable-Baselines3's, with the same network and settings.

    pip install -r bench/ppo_speed/requirements.txt
    python bench/ppo_speed/versus_sb3.py [--wattgate PATH]

Both train on a task that costs next to nothing, so the ratio is the learners' own. With --wattgate,
and the wattgate package installed, both also train on the simulator. Each side gets the number of
threads that suits it best.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

ROOT = Path(__file__).resolve().parents[2]
FEATURES, CHOICES, ENVIRONMENTS, ROUND_STEPS = 14, 7, 16, 128
PEER_STEPS = 10 * ENVIRONMENTS * ROUND_STEPS


class Lamps(gymnasium.Env):  # type: ignore[misc]
    observation_space = gymnasium.spaces.Box(0.0, 1.0, (FEATURES,), np.float32)
    action_space = gymnasium.spaces.MultiDiscrete([CHOICES, CHOICES])


class AllLamps(DummyVecEnv):  # type: ignore[misc]
    """The task of crates/learn/benches/speed.rs, in NumPy so that it costs the peer little."""

    def __init__(self) -> None:
        super().__init__([Lamps] * ENVIRONMENTS)
        self.lit = np.arange(ENVIRONMENTS) % FEATURES
        self.lamps = np.eye(FEATURES, dtype=np.float32)

    def reset(self) -> Any:
        return self.lamps[self.lit]

    def step_wait(self) -> Any:
        rewards = (self.actions == (self.lit % CHOICES)[:, None]).mean(axis=1, dtype=np.float32)
        self.lit = (self.lit + 3) % FEATURES
        return self.reset(), rewards, np.zeros(ENVIRONMENTS, bool), [{}] * ENVIRONMENTS


def peer_steps_per_s(make: Callable[[], VecEnv], threads: int) -> float:
    torch.set_num_threads(threads)
    model = PPO(
        "MlpPolicy",
        make(),
        learning_rate=1e-3,
        n_steps=ROUND_STEPS,
        batch_size=256,
        n_epochs=4,
        gamma=0.96,
        gae_lambda=0.9,
        ent_coef=0.01,
        policy_kwargs={"net_arch": {"pi": [64, 64], "vf": [64, 64]}},
        device="cpu",
        seed=1,
    )
    model.learn(1)
    started = time.perf_counter()
    model.learn(PEER_STEPS)
    return PEER_STEPS / (time.perf_counter() - started)


def last_json(*command: str) -> Any:
    done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout)


def compare(task: str, ours: float, make: Callable[[], VecEnv]) -> None:
    peer = max(peer_steps_per_s(make, threads) for threads in (1, 2))
    print(f"| {task} | {ours:,.0f} | {peer:,.0f} | {ours / peer:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wattgate", help="a release binary, to compare on the simulator too")
    binary = parser.parse_args().wattgate
    own = last_json("cargo", "bench", "--quiet", "-p", "wattgate-learn", "--bench", "speed")
    print("| Task | wattgate, steps/s | Stable-Baselines3, steps/s | Ratio |\n|---|---|---|---|")
    compare(
        "The learner alone, on a task that costs nothing", own["steps"] / own["seconds"], AllLamps
    )
    if binary:
        from wattgate.gym import PowerEnv

        with tempfile.TemporaryDirectory() as folder:
            flags = ["--steps", "100000", "--json", "--out", f"{folder}/policy"]
            trained = last_json(binary, "train", "chat-8b", *flags)
        compare("`chat-8b`", trained["steps_per_s"], lambda: DummyVecEnv([PowerEnv] * ENVIRONMENTS))


if __name__ == "__main__":
    main()
