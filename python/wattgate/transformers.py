"""Measures any transformers Trainer. It holds nothing back.

wattgate.transformers.attach(trainer, out="run")
"""

from typing import Any

from transformers import TrainerCallback

from ._faults import Faults
from ._figures import Figures
from ._session import Session

__all__ = ["PowerCallback", "attach"]


class PowerCallback(TrainerCallback):  # type: ignore[misc]
    """Records power while the trainer trains, and adds `power/...` figures to its logs.

    It takes `Session`'s keywords. A `budget` is judged, not held. The trainer calls `report_to`
    loggers before the callbacks that it was given, so use `attach` for them to get the figures.
    """

    def __init__(self, **options: Any) -> None:
        has_budget = bool(options.get("budget") or options.get("fleet"))
        self._options = {"distributed": True, **options, "shadow": has_budget}
        self._faults = Faults()
        self._figures: Figures | None = None
        self._tokens = 0
        self.session: Session | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_train_end(args, state, control)
        with self._faults.contained("starting, so nothing is measured"):
            self.session = self._faults.session = Session(**self._options)
            self._figures, self._tokens = Figures(self.session), state.num_input_tokens_seen
            self._mark("other")

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._mark("update")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._mark("other")
        with self._faults.contained("counting tokens"):
            # The trainer's count is the whole job's.
            if self.session and state.is_world_process_zero:
                self.session.report(tokens=max(0, state.num_input_tokens_seen - self._tokens))
                self._tokens = state.num_input_tokens_seen

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._mark("evaluation")

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._mark("other")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        with self._faults.contained("logging"):
            if self._figures and logs is not None:
                figures = self._figures.take()
                for row in [logs, *state.log_history[-1:]]:
                    row.update(figures)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._figures = None
        with self._faults.contained("ending the run"):
            if self.session:
                self.session.close()

    def _mark(self, phase: str) -> None:
        with self._faults.contained("marking a phase"):
            if self.session:
                self.session.set_phase(phase)


def attach(trainer: Any, **options: Any) -> PowerCallback:
    """Adds a `PowerCallback` ahead of the trainer's loggers."""
    callback = PowerCallback(**options)
    trainer.callback_handler.callbacks.insert(0, callback)
    return callback
