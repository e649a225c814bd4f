"""The opt-in knobs, which change what is learned: group size, temperature and top-k.

They move only as a batch of rollouts begins, and the batch is then scored and trained on as it
would be by a trainer that was set up with those values.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CellType
from typing import Any

import trl

from .._faults import Faults
from .._native import Error
from .._ranks import World
from .._session import Session, log
from ._patches import wrap

Method = Callable[..., Any]


class Sampling:
    def __init__(
        self,
        trainer: Any,
        world: World,
        group_size: tuple[int, int] | None,
        temperature: tuple[float, float] | None,
        top_k: tuple[int, int] | None,
    ) -> None:
        self._trainer, self._world = trainer, world
        asked = {"group_size": group_size, "temperature": temperature, "top_k": top_k}
        self.bounds = {name: self._bounds(name, it) for name, it in asked.items() if it is not None}
        """(least, usual, most) for each knob that may move."""
        self._usual = {name: bounds[1] for name, bounds in self.bounds.items()}
        self._now = dict(self._usual)
        self._head_cells = _head_temperatures(trainer) if temperature else []

    def _bounds(self, name: str, asked: Any) -> tuple[Any, Any, Any]:
        trainer = self._trainer
        usual = getattr(trainer, "num_generations" if name == "group_size" else name)
        kind: Any = int | float if name == "temperature" else int
        if not (
            isinstance(asked, tuple | list)
            and len(asked) == 2
            and all(isinstance(bound, kind) for bound in asked)
            and 0 < asked[0] <= (usual or 0) <= asked[1]
        ):
            raise Error(
                f"{name}= takes (least, most), above zero and around the trainer's own {usual}"
            )
        if name == "group_size" and asked[0] < 2:
            raise Error("group_size= must start at 2 or more: one completion has no advantage")
        if name == "group_size" and asked[1] > usual and getattr(trainer, "environments", None):
            raise Error(
                f"group_size= must end at the trainer's own {usual}: this TRL has made one "
                "environment for each row"
            )
        if name in (trainer.args.generation_kwargs or {}):
            raise Error(f"{name} is fixed by generation_kwargs; set it in GRPOConfig itself")
        return asked[0], usual, asked[1]

    def warn_of_idle_knobs(self, policy: str | None) -> None:
        """An opt-in that cannot act must not pass for one that does."""
        if policy == "random" or str(policy).startswith("ppo") or self._world.rank:
            return
        can_grow = {name for name, (_, usual, most) in self.bounds.items() if most > usual}
        moved = can_grow & {"group_size"} if policy in (None, "auto") else set()
        if idle := [f"{name}=" for name in self.bounds if name not in moved]:
            log.warning(
                "wattgate: %s will not move under this policy. 'auto' only raises the group size, "
                "up to half as large again; policy='ppo' moves all three both ways",
                " and ".join(idle),
            )

    def hook(self, hooks: ExitStack, session: Session, faults: Faults) -> None:
        if self.bounds:
            self._session, self._faults = session, faults
            wrap(hooks, self._trainer, "_prepare_inputs", self._prepare_inputs)
            wrap(hooks, self._trainer, "_generate_and_score_completions", self._begin_batch)
            hooks.callback(self._sample_with, self._usual)

    @contextmanager
    def as_set_up(self) -> Iterator[None]:
        """For an evaluation. Rollouts from before it may still be trained on afterwards."""
        before = self._now
        self._sample_with(self._usual)
        try:
            yield
        finally:
            self._sample_with(before)

    def _prepare_inputs(self, prepare: Method, *args: Any, **kwargs: Any) -> Any:
        """The data loader and checkpoints go by these two, so they change only in here."""
        trainer = self._trainer
        before = trainer.num_generations, trainer.args.per_device_train_batch_size
        try:
            return prepare(*args, **kwargs)
        finally:
            trainer.num_generations, trainer.args.per_device_train_batch_size = before

    def _begin_batch(self, generate: Method, inputs: list[Any], *args: Any, **kwargs: Any) -> Any:
        if self._trainer.model.training:
            chosen = self._agree(len(inputs))
            with self._faults.contained("recording a change"):
                for name, value in chosen.items():
                    if value != self._now[name]:
                        self._session.record_change(name, value)
            self._sample_with(chosen)
            if chosen.get("group_size") != self._usual.get("group_size"):
                inputs = self._resize(inputs, chosen["group_size"])
        return generate(inputs, *args, **kwargs)

    def _agree(self, rows: int) -> dict[str, Any]:
        """Rank 0's choice. After a fault on any rank, the trainer's own values."""
        chosen = dict(self._usual)
        with self._faults.contained("reading the knobs"):
            knobs = self._session.knobs
            for name, (least, _, most) in self.bounds.items():
                chosen[name] = min(max(getattr(knobs, name) or chosen[name], least), most)
            if "group_size" in chosen:
                chosen["group_size"] = self._fitting_group_size(chosen["group_size"], rows)
        views = self._world.gather((chosen, rows, self._faults.any))
        is_sound = all(view[1:] == (rows, False) for view in views)
        return views[0][0] if is_sound else dict(self._usual)

    def _fitting_group_size(self, wish: int, rows: int) -> int:
        """TRL drops rows that do not divide among the ranks and micro-batches, without a word."""
        usual: int = self._usual["group_size"]
        prompts, odd_rows = divmod(rows * self._world.size, usual)
        batches = self._world.size * self._trainer.args.steps_per_generation
        sizes = range(wish, usual, 1 if wish < usual else -1)
        fitting = (size for size in sizes if prompts * size % batches == 0)
        return usual if odd_rows else next(fitting, usual)

    def _resize(self, inputs: list[Any], size: int) -> list[Any]:
        """Gives each group `size` rows, which all hold one prompt. A group may lie across ranks."""
        trainer, world, usual = self._trainer, self._world, self._usual["group_size"]
        spans_ranks = len(inputs) % usual != 0
        rows = [row for part in world.gather(inputs) for row in part] if spans_ranks else inputs
        # TRL may write into a row, so no two are one object.
        kept = [
            rows[first + place] if place < usual else copy.deepcopy(rows[first])
            for first in range(0, len(rows), usual)
            for place in range(size)
        ]
        if spans_ranks:
            share = len(kept) // world.size
            kept = kept[world.rank * share : (world.rank + 1) * share]
        trainer.num_generations = size
        trainer.args.per_device_train_batch_size = len(kept) // trainer.args.steps_per_generation
        return kept

    def _sample_with(self, values: dict[str, Any]) -> None:
        """TRL keeps a copy for the sampler, and others for the log-probabilities."""
        trainer, self._now = self._trainer, values
        for name in {"temperature", "top_k"} & values.keys():
            setattr(trainer, name, values[name])
            if trainer.use_vllm:
                setattr(trainer.vllm_generation, name, values[name])
            else:
                setattr(trainer.generation_config, name, values[name])
                trainer.generation_kwargs[name] = values[name]
        for cell in self._head_cells:
            cell.cell_contents = values["temperature"]


def _head_temperatures(trainer: Any) -> list[CellType]:
    """Newer TRL closes over the temperature in each model's fused head."""
    if not hasattr(sys.modules[trl.GRPOTrainer.__module__], "add_fused_lm_head"):
        if getattr(trainer, "use_liger_kernel", False):
            raise Error("temperature= cannot reach the Liger loss of this TRL; leave one out")
        return []
    cells = []
    for model in (trainer.model, trainer.ref_model):
        if model is not None:
            found = [cell for module in model.modules() for cell in _temperatures_in(module)]
            if not found:
                raise Error(
                    "temperature= cannot reach this model's log-probabilities; leave it out"
                )
            cells += found
    return cells


def _temperatures_in(module: Any) -> Iterator[CellType]:
    # accelerate keeps the forward that it wraps under one of the other two names.
    for name in ("forward", "_original_forward", "_old_forward"):
        function = getattr(vars(module).get(name), "__func__", None)
        if function and "temperature" in function.__code__.co_freevars:
            yield function.__closure__[function.__code__.co_freevars.index("temperature")]
