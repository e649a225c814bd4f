"""Points at which a PyTorch model can be paused."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ._faults import Faults
from ._session import Session

__all__ = ["paced_layers"]

# Low numbers are left to the caller's own `pace` calls. Each layer has three.
_sites = itertools.count(1 << 16, 3)
# A first pause can wait for the end of a pass this short. It is CPU time: a wait for a GPU spins.
_SHORT_PASS_S = 0.2


@contextmanager
def paced_layers(session: Session, *models: Any) -> Iterator[None]:
    """Lets the session pause between the models' layers, in the forward and the backward pass.

    It serves `generate` as well as training, and changes no result. While a budget presses, at
    most two layers are queued on an accelerator, so that a pause reaches it.
    """
    queue = _Queue(session)
    with ExitStack() as hooks:
        for stack, layers in (found for model in models for found in _stacks(model)):
            switch = _Switch(session, [(layer, _Point(session, queue)) for layer in layers])
            hooks.callback(switch.turn, False)
            hooks.callback(stack.register_forward_pre_hook(switch).remove)
            switch.turn(True)
        yield


def _stacks(module: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each outermost module that holds a list of layers, with them and the modules beside them."""
    children = [module] if _is_list(module) else list(module.children())
    layers = [layer for child in children if _is_list(child) for layer in child]
    for child in (child for child in children if not _is_list(child)):
        inner = list(_stacks(child))
        yield from inner
        if layers and not inner:
            layers.append(child)
    if layers and _takes_hooks(module):
        yield module, list(filter(_takes_hooks, layers))


def _is_list(module: Any) -> bool:
    return isinstance(module, torch.nn.ModuleList | torch.nn.Sequential)


def _takes_hooks(module: Any) -> bool:
    return module is not None and not isinstance(module, torch.jit.ScriptModule)


class _Hook:
    def __call__(self, module: Any, inputs: tuple[Any, ...]) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, or a saved one, does not take the session along."""
        return _Hook, ()


class _Switch(_Hook):
    """Takes the layers' points away while no budget presses.

    A long pass that learns keeps them, since its backward pass could not be reached later.
    """

    def __init__(self, session: Session, points: list[tuple[Any, "_Point"]]) -> None:
        self._session, self._points, self._site = session, points, next(_sites)
        self._handles: list[Any] = []
        self._learning_since_s: float | None = None
        self._learning_took_s = math.inf

    def __call__(self, module: Any, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling():
            return
        if (since_s := self._learning_since_s) is not None:
            self._learning_took_s, self._learning_since_s = time.process_time() - since_s, None
        on = self._session.pace(self._site)
        if torch.is_grad_enabled():
            on |= self._learning_took_s > _SHORT_PASS_S
            self._learning_since_s = time.process_time()
        if on or self._handles:
            self.turn(on)

    def turn(self, on: bool) -> None:
        if on and not self._handles:
            self._handles = [layer.register_forward_pre_hook(it) for layer, it in self._points]
        while self._handles and not on:
            self._handles.pop().remove()


class _Queue:
    """Keeps the host from running far ahead of the device, without letting the device run dry."""

    def __init__(self, session: Session) -> None:
        self._faults = Faults()
        self._faults.session = session
        self._last: Any = None

    def shorten(self, device: Any) -> None:
        if device.type not in ("cuda", "xpu") or self._faults.any:
            return
        with self._faults.contained("waiting for the device"):
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                return
            stream = getattr(torch, device.type).current_stream(device)
            earlier, self._last = self._last, stream.record_event()
            if earlier is not None:
                earlier.synchronize()


class _Point(_Hook):
    def __init__(self, session: Session, queue: _Queue) -> None:
        self._session, self._queue, self._site = session, queue, next(_sites)

    def __call__(self, module: Any, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling():
            return
        hidden = inputs[0] if inputs and isinstance(inputs[0], torch.Tensor) else None
        learns = hidden is not None and hidden.grad_fn is not None
        if self._session.pace(self._site + learns) and hidden is not None:
            self._queue.shorten(hidden.device)
        if hidden is not None and learns:
            hidden.register_hook(self._backward)

    def _backward(self, gradient: Any) -> None:
        if self._session.pace(self._site + 2) and gradient is not None:
            self._queue.shorten(gradient.device)

    # The mark that lets a hooked tensor be saved without a warning.
    _backward.__torch_unserializable__ = True  # type: ignore[attr-defined]
