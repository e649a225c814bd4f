"""Fit a scenario's [engine] table to a published batch sweep.

    python3 bench/calibrate.py SWEEP.csv MODEL GPUS BILLIONS_OF_PARAMETERS

SWEEP.csv holds ML.ENERGY leaderboard runs, one row per batch limit. A step's time and a step's
energy are each fitted as a line in the batch size. The sweep gives no prompt lengths, so the
prefill inside the slope is taken out by the assumptions below, which the scenarios repeat.
"""

import csv
import statistics
import sys

# Chosen so that the one-second mean wanders as it does in the published 10 Hz traces.
MEAN_PROMPT_TOKENS = 320
LONE_PREFILL_W = 820.0
SHARDED_PREFILL_W = 700.0  # each GPU also waits for the others
PREFILL_FLOPS_PER_GPU = 495e12  # half of an H100's dense bf16 peak
THROTTLED_ABOVE_W = 675.0
LARGEST_BATCH = 256


def fit_line(xs: list[float], ys: list[float]) -> tuple[float, float]:
    """Intercept and slope with the least relative error, so that small batches count too."""
    weights = [1 / y**2 for y in ys]
    mean_x = statistics.fmean(xs, weights)
    mean_y = statistics.fmean(ys, weights)
    points = list(zip(xs, ys, weights, strict=True))
    slope = sum(w * (x - mean_x) * (y - mean_y) for x, y, w in points) / sum(
        w * (x - mean_x) ** 2 for x, _, w in points
    )
    return mean_y - slope * mean_x, slope


def main(sweep: str, model: str, gpus: str, billions: str) -> None:
    with open(sweep, newline="", encoding="utf-8") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if (row["task"], row["gpu"], row["model"], row["num_gpus"])
            == ("lm-arena-chat", "H100", model, gpus)
            and int(row["max_batch"]) <= LARGEST_BATCH
            and float(row["power_per_gpu_w"]) < THROTTLED_ABOVE_W
        ]
    if len(rows) < 3:
        sys.exit(f"{sweep} has fewer than three unthrottled H100 runs of {model} on {gpus} GPUs")
    batches = [float(row["avg_batch"]) for row in rows]
    times = [float(row["avg_batch"]) / float(row["output_tok_s"]) for row in rows]
    energies = [t * float(row["power_per_gpu_w"]) for t, row in zip(times, rows, strict=True)]
    step_s, each_s = fit_line(batches, times)
    step_j, each_j = fit_line(batches, energies)

    prefill_w = LONE_PREFILL_W if gpus == "1" else SHARDED_PREFILL_W
    prefill_rate = int(gpus) * PREFILL_FLOPS_PER_GPU / (2e9 * float(billions))
    prefill_s = MEAN_PROMPT_TOKENS / float(rows[0]["avg_output_tokens"]) / prefill_rate
    print(f"step_s = {step_s:.5f}")
    print(f"step_w = {step_j / step_s:.0f}")
    print(f"sequence_s = {each_s - prefill_s:.7f}")
    print(f"sequence_w = {(each_j - prefill_s * prefill_w) / (each_s - prefill_s):.0f}")
    print(f"prefill_tokens_per_s = {round(prefill_rate, -2):.0f}")
    print(f"prefill_w = {prefill_w:.0f}")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
