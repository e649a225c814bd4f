"""Runs GRPO on a real GPU: uncontrolled, with a slack budget, paced, and split without pacing.

It runs offline in under ten minutes, on a model with random weights, and needs torch, TRL and the
wattgate wheel. It only reads from NVML, and judges by a meter that shares no code with wattgate.
"""

import argparse
import os
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "examples"))

import tiny
import torch
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback, TrainerCallback

import wattgate
import wattgate.trl
from gpu_rig.figures import kept_figures
from harness.meter import Trace, cpu_meter
from harness.nvml import Gpu, gpu_meter

FREE_S, HELD_S = 60, 110


class Stopwatch(TrainerCallback):  # type: ignore[misc]
    """Notes when each step ends, and stops the training after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.ends_s: list[float] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends_s.append(time.monotonic())
        if len(self.ends_s) > 2 and self.ends_s[-1] - self.ends_s[0] > self.seconds:
            control.should_training_stop = True


def gpu_trainer() -> Any:
    """About a billion parameters; it needs 40 GB."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tiny.VOCABULARY),
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=10,
        num_attention_heads=24,
        num_key_value_heads=8,
        pad_token_id=0,
        bos_token_id=None,
        eos_token_id=1,
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config)
    return tiny.trainer(
        model,
        use_cpu=False,
        bf16=True,
        per_device_train_batch_size=64,
        gradient_accumulation_steps=8,
        num_generations=8,
        max_completion_length=96,
        generation_kwargs={"min_new_tokens": 96},
        learning_rate=1e-6,
        max_steps=10**6,
    )


class Bench:
    def __init__(self, args: argparse.Namespace, stack: ExitStack) -> None:
        self.args = args
        self.meter: Trace
        self.sensor: dict[str, Any]
        if args.device == "cuda":
            uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
            self.meter = next(iter(stack.enter_context(gpu_meter(Gpu(uuid))).values()))
            self.sensor = {"sensor": "nvml", "devices": uuid}
        else:
            self.meter = stack.enter_context(cpu_meter(os.getpid()))
            self.sensor = {"sensor": "cpu", "watts_per_core": "10W"}

    def arm(self, name: str, seconds: float, budget_w: float = 0, **options: Any) -> dict[str, Any]:
        """The first step warms up, and is not judged."""
        print(f"running {name}", file=sys.stderr, flush=True)
        args = self.args
        trainer = gpu_trainer() if args.device == "cuda" else tiny.trainer(max_steps=10**6)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(watch := Stopwatch(seconds * args.time_scale))
        if budget_w:
            budget = f"{budget_w}W@{args.window}s"
            wattgate.trl.attach(trainer, budget, out=args.out / name, **self.sensor, **options)
        trainer.train()
        start_s, end_s = watch.ends_s[0], watch.ends_s[-1]
        steps_s = [b - a for a, b in zip(watch.ends_s, watch.ends_s[1:], strict=False)]
        figures: dict[str, Any] = {
            "arm": name,
            "steps": len(steps_s),
            "step_s": statistics.mean(steps_s),
            "mean_w": self.meter.mean_w(start_s, end_s),
        }
        if budget_w:
            analysis = wattgate.analyze(args.out / name)
            figures |= asdict(self.meter.judge(budget_w, args.window, start_s, end_s))
            figures |= {"phases": analysis["phases"], "warnings": analysis["warnings"]}
        # The trainer lies in reference cycles, and two would not fit.
        trainer.model.to("meta")
        trainer.optimizer.state.clear()
        return figures


def measure(bench: Bench, result: dict[str, Any]) -> None:
    """Fills `result` as it goes, so that a failure keeps what was measured before it."""
    arms = result["arms"] = [free := bench.arm("uncontrolled", FREE_S)]
    budget_w = result["budget_w"] = round(bench.args.share * free["mean_w"], 1)
    arms.append(bench.arm("slack", FREE_S, 10 * free["mean_w"]))
    arms.append(bench.arm("paced", HELD_S, budget_w))
    arms.append(bench.arm("split", HELD_S, budget_w, pace=False, min_concurrency=bench.args.floor))
    for arm in arms:
        arm["step_time_over_uncontrolled"] = arm["step_s"] / free["step_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the results")
    parser.add_argument("--share", type=float, default=0.8, help="budget over free-running draw")
    parser.add_argument("--window", type=float, default=5, help="seconds")
    parser.add_argument("--floor", type=int, default=64, help="the least part of a split batch")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script out"
    )
    parser.add_argument("--time-scale", type=float, default=1, help="below 1 shortens each arm")
    args = parser.parse_args()
    if args.device == "cuda" and torch.cuda.device_count() != 1:
        parser.error("it needs one GPU; choose it with CUDA_VISIBLE_DEVICES")
    if FREE_S * args.time_scale <= args.window:
        parser.error("an arm would be shorter than the window")
    with kept_figures(args.out) as result, ExitStack() as stack:
        result["power"] = "measured" if args.device == "cuda" else "estimated"
        result["window_s"] = args.window
        measure(Bench(args, stack), result)


if __name__ == "__main__":
    main()
