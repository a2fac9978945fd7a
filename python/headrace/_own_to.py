"""Moves an object that has a `.to(device)` of its own, such as a PyG batch or a TensorDict.

Only that method knows which tensors move, and what else changes. So it runs twice: a trial on a
copy lists the tensors, and after the transfer the real run is handed their results.
"""

import collections
import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch

_MOVES = {torch.Tensor.to: None, torch.Tensor.cuda: "cuda", torch.Tensor.cpu: "cpu"}


class _Intercept(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Calls `on_move(tensor, move)` in place of each `move(tensor)` that sends one to `place`."""

    def __init__(self, place: Any, on_move: Callable[[Any, Callable[[Any], Any]], Any]) -> None:
        super().__init__()
        self._place, self._on_move = place, on_move

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _MOVES or not self._goes_to_place(function, args[1:], kwargs):
            return function(*args, **kwargs)
        return self._on_move(args[0], lambda tensor: function(tensor, *args[1:], **kwargs))

    def _goes_to_place(self, function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        named = kwargs.get("device", args[0] if args else _MOVES[function])
        if not isinstance(named, (str, int, torch.device)):
            return False
        device = torch.device(named)
        return device.type == self._place.type and device.index in (None, self._place.index)


def moved_tensors(value: Any, held: list[Any], place: Any) -> list[Any] | None:
    """Those that `value.to(place)` moves, in order. `held` are the arrays inside the object.

    None if it moves others too, or cannot run without moving them.
    """
    asked: list[Any] = []

    def note(tensor: Any, _: object) -> Any:
        asked.append(tensor)
        return tensor

    shared = {id(each): each for each in held}
    try:
        # The trial must change nothing that the real run sees. A class with a `__copy__` has
        # seen to that, and its `__deepcopy__` may clone the tensors.
        has_own_copy = hasattr(type(value), "__copy__")
        trial = copy.copy(value) if has_own_copy else copy.deepcopy(value, dict(shared))
        with _Intercept(place, note):
            trial.to(place)
    except Exception:  # The real run will raise it again, if it is more than the trial's fault.
        return None
    return asked if all(id(each) in shared for each in asked) else None


def finish(value: Any, place: Any, tensors: list[Any], results: list[Any]) -> Any:
    """`value.to(place)`, given the results of the tensors that it moves."""
    ready = collections.defaultdict(list)
    for tensor, result in zip(tensors, results, strict=True):
        ready[id(tensor)].append(result)

    def serve(tensor: Any, move: Callable[[Any], Any]) -> Any:
        return move(ready[id(tensor)].pop() if ready.get(id(tensor)) else tensor)

    with _Intercept(place, serve):
        return call_to(value, place)


def call_to(value: Any, place: Any) -> Any:
    """Many such methods work in place, so the object is copied first."""
    with contextlib.suppress(TypeError):
        value = copy.copy(value)
    moved = value.to(place)
    return value if moved is None else moved
