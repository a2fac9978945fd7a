"""The dictionary in which an offloaded module keeps its parameters."""

from typing import Any

import torch

from .placeholders import OffloadedTensor
from .schedule import Schedule


class FetchingParameters(dict[str, Any]):
    """A module's `_parameters`. Looking a placeholder up by its name fetches the weight."""

    schedule: Schedule

    def __getitem__(self, name: str) -> Any:
        found = super().__getitem__(name)
        return found.as_parameter(self.place_of(name)) if type(found) is OffloadedTensor else found

    def __setitem__(self, name: str, value: Any) -> None:
        old, new = self.get(name), self._listed_form(value)
        if type(old) is OffloadedTensor and old is not new:
            old.leave_module()
        if type(new) is OffloadedTensor:
            new.take_place_of(old)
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
                each.update_from_parameter()
        return super().items()

    def place_of(self, name: str) -> tuple[int, str]:
        return id(self), name

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)
