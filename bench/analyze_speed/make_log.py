"""Writes a synthetic nvidia-smi log of 8 GPUs at 10 Hz: make_log.py ROWS FILE."""

import sys

import numpy as np
from numpy.typing import NDArray

GPUS = 8
INTERVAL_MS = 100
ROWS_AT_ONCE = 400_000
HEADER = b"timestamp, index, power.draw [W], utilization.gpu [%], temperature.gpu\n"
START = np.datetime64("2025-07-26T00:00:00.000")

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]


def digits(values: Integers, width: int, *, padded: bool = False) -> Bytes:
    """One row of characters for each value; a NUL stands where no digit is written."""
    places = 10 ** np.arange(width - 1, -1, -1)
    shown = padded | (values[:, None] >= places) | (places == 1)
    return np.where(shown, values[:, None] // places % 10 + ord("0"), 0).astype(np.uint8)


def stamps(elapsed_ms: Integers) -> Bytes:
    first_s = int(elapsed_ms.min()) // 1000
    seconds = START + np.arange(first_s, int(elapsed_ms.max()) // 1000 + 1) * 1000
    text = "".join(np.datetime_as_string(seconds, unit="s")).replace("-", "/").replace("T", " ")
    table = np.frombuffer(text.encode(), np.uint8).reshape(len(seconds), -1)
    return np.asarray(table[elapsed_ms // 1000 - first_s])


def lines(rows: Integers, rng: np.random.Generator) -> bytes:
    """A training job: 40 s of rollout, 15 s of update and 5 s of idling, with noise."""
    sweep, gpu = np.divmod(rows, GPUS)
    elapsed_ms = sweep * INTERVAL_MS + 2 * gpu + rng.integers(0, 2, len(rows))
    second = elapsed_ms / 1000 % 60
    level_w = np.select([second < 40, second < 55], [420.0, 640.0], 85.0) + 3 * gpu
    centiwatts = (100 * level_w * rng.normal(1, 0.03, len(rows))).astype(np.int64)
    busy = np.clip(level_w / 6.4 + rng.normal(0, 3, len(rows)), 0, 100).astype(np.int64)
    parts: list[Bytes | bytes] = [
        *(stamps(elapsed_ms), b".", digits(elapsed_ms % 1000, 3, padded=True), b", "),
        *(digits(gpu, 1), b", "),
        *(digits(centiwatts // 100, 3), b".", digits(centiwatts % 100, 2, padded=True), b" W, "),
        *(digits(busy, 3), b" %, ", digits(35 + busy // 3, 2), b"\n"),
    ]
    columns = [
        np.tile(np.frombuffer(part, np.uint8), (len(rows), 1)) if isinstance(part, bytes) else part
        for part in parts
    ]
    return np.hstack(columns).tobytes().replace(b"\0", b"")


def main() -> None:
    rows, rng = int(sys.argv[1]), np.random.default_rng(1)
    with open(sys.argv[2], "wb") as log:
        log.write(HEADER)
        for start in range(0, rows, ROWS_AT_ONCE):
            log.write(lines(np.arange(start, min(rows, start + ROWS_AT_ONCE)), rng))


if __name__ == "__main__":
    main()
