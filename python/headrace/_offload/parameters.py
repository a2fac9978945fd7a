"""The dictionary in which an offloaded module keeps its parameters."""

from collections.abc import Callable
from typing import Any

import torch

from .._tracing import uncompiled
from .placeholders import OffloadedTensor
from .schedule import Schedule


@uncompiled
def _call_locked(method: Callable[..., Any], listed: Any, *arguments: Any) -> Any:
    """Calls a method of the placeholder `listed` under the lock of its schedule.

    Returns `listed` instead if another thread has just turned it into an ordinary parameter.
    """
    if offloaded := vars(listed).get("_offloaded"):
        with offloaded[0].lock:
            if type(listed) is OffloadedTensor:
                return method(listed, *arguments)
    return listed


class FetchingParameters(dict[str, Any]):
    """A module's `_parameters`. Looking a placeholder up by its name fetches the weight."""

    schedule: Schedule

    def __getitem__(self, name: str) -> Any:
        found = super().__getitem__(name)
        if type(found) is not OffloadedTensor:
            return found
        return _call_locked(OffloadedTensor.as_parameter, found, self.place_of(name))

    def __setitem__(self, name: str, value: Any) -> None:
        old, new = self.get(name), self._listed_form(value)
        if type(old) is OffloadedTensor and old is not new:
            old.leave_module()
        if type(new) is OffloadedTensor:
            new.take_place_of(old, None if new is value else value)
        super().__setitem__(name, new)

    def _listed_form(self, value: Any) -> Any:
        """Returns the placeholder from which `value` was read, or else `value`."""
        if type(value) is not torch.nn.Parameter:
            return value
        for weight in self.schedule.weights:
            copy, owner = weight.copy, weight.owner
            if copy and copy.parameter is value and owner is not None:
                return owner
        former = self.schedule.replaced.get(value)
        return former if former is not None and value.is_set_to(former) else value

    def items(self) -> Any:
        """Brings the placeholders up to date, since `parameters()` lists them with this."""
        for each in self.values():
            if type(each) is OffloadedTensor:
                _call_locked(OffloadedTensor.update_from_parameter, each)
        return super().items()

    def place_of(self, name: str) -> tuple[int, str]:
        return id(self), name

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)
