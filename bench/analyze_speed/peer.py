"""What a careful engineer would write instead of `wattgate analyze`: peer.py LIBRARY FILE WATTS.

The library reads the three columns that matter and splits them by GPU; NumPy does the rest, on a
common grid. It does less than wattgate, which also reads utilisation and temperature, looks for
gaps and clock steps, and finds phases and stragglers.
"""

import json
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

WINDOWS_S = [0.5, 1, 10, 30, 60, 300, 900]
GRID_S = 0.1
PERCENTILES = [50, 90, 95, 99]

Floats = NDArray[np.float64]
Device = tuple[Floats, Floats]


def read_with_polars(path: str) -> list[Device]:
    import polars as pl

    # `.%3f` takes the fixed-width parser, which is three times as fast as `%.3f`.
    columns = pl.scan_csv(path, infer_schema=False).select(
        ms=pl.nth(0).str.to_datetime("%Y/%m/%d %H:%M:%S.%3f", time_unit="ms", cache=False),
        gpu=pl.nth(1).str.strip_prefix(" ").cast(pl.UInt8),
        watts=pl.nth(2).str.strip_chars(" W").cast(pl.Float64, strict=False),
    )
    frame = columns.drop_nulls().collect(engine="streaming")
    return [
        (part["ms"].to_physical().to_numpy() / 1e3, part["watts"].to_numpy())
        for part in frame.partition_by("gpu")
    ]


def read_with_pandas(path: str) -> list[Device]:
    import pandas as pd

    frame = pd.read_csv(
        path, usecols=[0, 1, 2], names=["time", "gpu", "watts"], header=0, skipinitialspace=True
    )
    time = pd.to_datetime(frame["time"], format="%Y/%m/%d %H:%M:%S.%f", cache=False)
    frame["time"] = (time - time.iloc[0]).dt.total_seconds()
    frame["watts"] = frame["watts"].str.removesuffix(" W").astype(float)
    return [(part["time"].to_numpy(), part["watts"].to_numpy()) for _, part in frame.groupby("gpu")]


def window(energy_j: Floats, window_s: float, budget_w: float) -> dict[str, float]:
    steps = round(window_s / GRID_S)
    mean_w = (energy_j[steps:] - energy_j[:-steps]) / window_s
    above = mean_w > budget_w
    edges = np.flatnonzero(np.diff(above, prepend=False, append=False))
    return {
        "window_s": window_s,
        "peak_w": float(mean_w.max()),
        "violation_share": float(above.mean()),
        "excess_j": float((mean_w[above] - budget_w).sum() * GRID_S),
        "longest_episode_s": float((edges[1::2] - edges[::2]).max(initial=0) * GRID_S),
    }


def analyze(devices: list[Device], budget_w: float) -> dict[str, Any]:
    start_s, end_s = max(t_s[0] for t_s, _ in devices), min(t_s[-1] for t_s, _ in devices)
    grid_s = start_s + GRID_S * np.arange(int((end_s - start_s) / GRID_S) + 1)
    total_w = np.sum([np.interp(grid_s, t_s, watts) for t_s, watts in devices], axis=0)
    energy_j = np.concatenate([[0], np.cumsum((total_w[1:] + total_w[:-1]) / 2 * GRID_S)])
    return {
        "energy_j": sum(float(np.trapezoid(watts, t_s)) for t_s, watts in devices),
        "mean_w": float(total_w.mean()),
        "peak_w": float(total_w.max()),
        "percentiles": np.percentile(total_w, PERCENTILES).tolist(),
        "windows": [window(energy_j, window_s, budget_w) for window_s in WINDOWS_S],
        "devices": [
            {
                "samples": len(watts),
                "mean_w": float(watts.mean()),
                "max_w": float(watts.max()),
                "percentiles": np.percentile(watts, PERCENTILES).tolist(),
            }
            for _, watts in devices
        ],
    }


if __name__ == "__main__":
    library, path, budget = sys.argv[1:]
    read = {"polars": read_with_polars, "pandas": read_with_pandas}[library]
    json.dump(analyze(read(path), float(budget)), sys.stdout)
