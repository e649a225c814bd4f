"""Holds a TRL GRPOTrainer under a power budget.

import wattgate.trl
wattgate.trl.attach(trainer, budget="1200W@30s", out="run")
trainer.train()
"""

import os
from collections.abc import Sequence
from typing import Any

from .._ranks import World
from . import _support
from ._attachment import Attachment
from ._sampling import Sampling

__all__ = ["Attachment", "attach"]


def attach(
    trainer: Any,
    budget: str | Sequence[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    sensor: str | Sequence[str] | None = None,
    policy: str | None = None,
    schedule: str | os.PathLike[str] | None = None,
    fleet: str | None = None,
    floor: str | None = None,
    member: str | None = None,
    admin: str | int | None = None,
    admin_token_file: str | os.PathLike[str] | None = None,
    split: bool | None = None,
    pace: bool = True,
    group_size: tuple[int, int] | None = None,
    temperature: tuple[float, float] | None = None,
    top_k: tuple[int, int] | None = None,
    **options: Any,
) -> Attachment:
    """Holds `budget` while the trainer trains or evaluates. Call it on every rank.

    By default it only pauses, which changes when work runs and not what is learned. `split` also
    generates in parts no larger than the concurrency limit; left out, it is on where that limit
    is asked for (`policy="static:N"`, `max_concurrency`) or is the only lever. `group_size`,
    `temperature` and `top_k` take (least, most), and let the controller move that setting.
    The other keywords are `wattgate.Session`'s. With `fleet`, the budget may be left out.

    Whatever is wrong with the arguments, the sensor or TRL's version is raised here, as
    `wattgate.Error`. Nothing is raised once training has begun.
    """
    _support.check(trainer)
    world = World(distributed=True)
    sampling = Sampling(trainer, world, group_size, temperature, top_k)
    sampling.warn_of_idle_knobs(policy)
    limit_is_named = "max_concurrency" in options or str(policy).startswith("static:")
    if split is None and (limit_is_named or not pace):
        split = True
    options |= {"budget": budget, "out": out, "sensor": sensor, "policy": policy}
    options |= {"schedule": schedule, "fleet": fleet, "floor": floor, "member": member}
    options |= {"admin": admin, "admin_token_file": admin_token_file}
    pace = pace and bool(budget or fleet)
    return Attachment(trainer, world, sampling, options, split=split, pace=pace)
