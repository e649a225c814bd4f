"""What the training benchmarks share. They run in an environment with TRL and the wheel."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "examples")]

import tiny
import torch
from transformers import AutoTokenizer, PrinterCallback, TrainerCallback

__all__ = ["CPU", "SMOLLM2", "Steps", "smollm2", "tiny", "torch", "weights"]

CPU: dict[str, Any] = {"sensor": "cpu", "watts_per_core": "10W"}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Steps(TrainerCallback):  # type: ignore[misc]
    """Times each step by each of `clocks`, and keeps the trainer's log off stdout."""

    def __init__(self, trainer: Any, *clocks: Callable[[], float]) -> None:
        self._clocks = clocks or (time.monotonic,)
        self.begins: list[list[float]] = []
        self.lengths: list[list[float]] = []
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(self)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.begins.append([clock() for clock in self._clocks])

    def on_step_end(self, *_: Any, **__: Any) -> None:
        pairs = zip(self._clocks, self.begins[-1], strict=True)
        self.lengths.append([clock() - began for clock, began in pairs])


def smollm2(steps: int) -> Any:
    """8 completions of 16 tokens a step."""
    return tiny.trainer(
        SMOLLM2,
        AutoTokenizer.from_pretrained(SMOLLM2),
        max_steps=steps,
        per_device_train_batch_size=8,
        max_completion_length=16,
        learning_rate=1e-6,
        model_init_kwargs={"dtype": "float32"},
    )


def weights(trainer: Any) -> Any:
    return torch.cat([it.detach().flatten() for it in trainer.model.parameters()])
