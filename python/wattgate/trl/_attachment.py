"""Ties a session's life to the trainer's `train` and `evaluate`."""

import gc
import json
import operator
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import trl
from transformers import TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from .._faults import Faults
from .._figures import Figures
from .._ranks import World
from .._session import Session, log
from ..torch import paced_layers
from ._generation import Generation
from ._patches import wrap
from ._sampling import Sampling

STATE_FILE = "wattgate.json"
_LARGEST_STATE_BYTES = 64 << 20
_BEFORE_OPTIMIZER, _AFTER_OPTIMIZER = 1 << 15, (1 << 15) + 1

Method = Callable[..., Any]


class Attachment:
    """What `attach` returns. Each `train` or `evaluate` after the first is a run of its own."""

    def __init__(
        self,
        trainer: Any,
        world: World,
        sampling: Sampling,
        options: dict[str, Any],
        *,
        split: bool | None,
        pace: bool,
    ) -> None:
        self._trainer, self._world, self._sampling = trainer, world, sampling
        self._options, self._split, self._pace = options, split, pace
        self._faults = Faults()
        self._is_running = False
        self._learnt: dict[str, Any] | None = None
        self.session = self._start()
        """The latest run's session. Its `summary` says how the run went."""
        self._undo = ExitStack()
        wrap(self._undo, trainer, "train", self._train)
        wrap(self._undo, trainer, "evaluate", self._evaluate)
        trainer._wattgate = self

    def detach(self) -> None:
        """Ends the run, and leaves the trainer as it was found."""
        self._undo.close()
        vars(self._trainer).pop("_wattgate", None)
        self.session.close()

    def _start(self) -> Session:
        trainer = self._trainer
        backend = f"vllm {trainer.vllm_mode}" if trainer.use_vllm else "transformers"
        client = getattr(getattr(trainer, "vllm_generation", None), "vllm_client", None)
        job = {
            "paces": self._pace,
            "vllm_url": client.base_url if client and self._pace else None,
            "settings": {
                "trl_version": trl.__version__,
                "generation": backend,
                "split": self._split,
                "sampling_bounds": self._sampling.bounds,
            },
        }
        # A full collection cannot be paused, and with torch loaded it is long. Loading leaves one
        # due, so it is done before the run.
        if self._pace:
            gc.collect()
        options = {**self._options, **self._sampling.bounds, "distributed": True}
        session = self._faults.session = Session(**options, _job=job)
        session.set_phase("other")
        return session

    def _train(
        self, train: Method, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        with self._run():
            if resume_from_checkpoint and self._world.rank == 0:
                self._resume(resume_from_checkpoint)
            if resume_from_checkpoint is not None or args:
                args = (resume_from_checkpoint, *args)
            return train(*args, **kwargs)

    def _evaluate(self, evaluate: Method, *args: Any, **kwargs: Any) -> Any:
        with self._run(), self._sampling.as_set_up():
            try:
                return evaluate(*args, **kwargs)
            finally:
                self._mark("other")

    @contextmanager
    def _run(self) -> Iterator[None]:
        if self._is_running:
            yield
            return
        if self.session._rank is None:
            with self._faults.contained("starting again, so no budget is held"):
                self.session = self._start()
                if self._learnt:
                    self.session.load_state_dict(self._learnt)
        self._is_running, went_well = True, False
        try:
            with ExitStack() as hooks:
                self._hook(hooks)
                yield
            went_well = True
        finally:
            self._is_running = False
            with self._faults.contained("keeping what was learnt"):
                self._learnt = self.session.state_dict()
            with self._faults.contained("ending the run"):
                self.session.close(wait=went_well)

    def _hook(self, hooks: ExitStack) -> None:
        trainer, session, faults = self._trainer, self.session, self._faults
        self._figures = Figures(session)
        wrap(hooks, trainer, "log", self._log)
        wrap(hooks, trainer, "compute_loss", self._compute_loss)
        wrap(hooks, trainer, "_calculate_rewards", self._calculate_rewards)
        callback = _Steps(self)
        trainer.add_callback(callback)
        hooks.callback(trainer.remove_callback, callback)
        self._sampling.hook(hooks, session, faults)
        Generation(trainer, session, self._world, faults, self._split, self._pace).hook(hooks)
        if self._pace:
            hooks.enter_context(session.paced())
            with faults.contained("hooking the model's layers"):
                models = [trainer.model, trainer.ref_model, *trainer.reward_funcs]
                models = [model for model in models if isinstance(model, torch.nn.Module)]
                hooks.enter_context(paced_layers(session, *models))

    def _mark(self, phase: str) -> None:
        with self._faults.contained("marking a phase"):
            self.session.set_phase(phase)

    def _log(self, log: Method, logs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        with self._faults.contained("logging"):
            # An evaluation's row is also its result, which is the user's own.
            if not any(key.startswith("eval_") for key in logs):
                logs.update(self._figures.take())
        return log(logs, *args, **kwargs)

    def _compute_loss(self, compute_loss: Method, *args: Any, **kwargs: Any) -> Any:
        self._mark("update" if self._trainer.model.training else "scoring")
        return compute_loss(*args, **kwargs)

    def _calculate_rewards(self, calculate: Method, *args: Any, **kwargs: Any) -> Any:
        rewards = calculate(*args, **kwargs)
        with self._faults.contained("reading the rewards"):
            if self._trainer.model.training:
                sums, weights = rewards.nansum(0).tolist(), self._trainer.reward_weights.tolist()
                self.session.report(quality=sum(map(operator.mul, sums, weights)) / len(rewards))
        return rewards

    def _save(self) -> None:
        trainer = self._trainer
        name = f"{PREFIX_CHECKPOINT_DIR}-{trainer.state.global_step}"
        folder = Path(trainer.args.output_dir, name)
        with self._faults.contained("saving the controller"):
            if self._world.rank == 0 and folder.is_dir():
                partial = folder / f"{STATE_FILE}.partial"
                partial.write_text(json.dumps(self.session.state_dict()), encoding="utf-8")
                os.replace(partial, folder / STATE_FILE)

    def _resume(self, checkpoint: Any) -> None:
        with self._faults.contained("finding the checkpoint"):
            if checkpoint is True:
                checkpoint = get_last_checkpoint(self._trainer.args.output_dir)
            if not checkpoint or not (path := Path(checkpoint, STATE_FILE)).exists():
                return
            try:
                with path.open("rb") as file:
                    self.session.load_state_dict(json.loads(file.read(_LARGEST_STATE_BYTES)))
            except (OSError, ValueError, RecursionError) as error:
                log.warning("wattgate cannot use %s, and learns afresh: %s", path, error)


class _Steps(TrainerCallback):  # type: ignore[misc]
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def _pace(self, site: int) -> None:
        if self._attachment._pace:
            self._attachment.session.pace(site)

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._pace(_BEFORE_OPTIMIZER)

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._pace(_AFTER_OPTIMIZER)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._attachment._mark("other")

    def on_save(self, *_: Any, **__: Any) -> None:
        self._attachment._save()
