"""One offloaded parameter: its parked values, and its copy on the GPU while that is in use.

A weight's *owner* is its placeholder in the model, which keeps `requires_grad`, `grad` and the
program's own attributes between two fetches. Each of its other placeholders is an *alias*, such as
one that `detach()` or `.data` has made. As in a resident model, an alias keeps the old values when
the parameter's `.data` is assigned. Those values become a *backup*: a `Weight` without an owner.
"""

import collections
import functools
import sys
import weakref
from typing import Any, NamedTuple

import torch

from .._ordering import record_event
from .gradients import refusals_among
from .storages import storage_users
from .tensors import (
    EMULATED,
    Arrival,
    ParkedTensors,
    current_stream,
    normal_alias,
    normal_tensors,
    pytorch,
)
from .writes import may_be_written, watch_for_writes


def _run_unless_removed(hooks: dict[int, Any], key: int, tensor: Any) -> Any:
    return hooks[key](tensor) if key in hooks else None


def layout_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_conj()


class _References(NamedTuple):
    to_parameter: tuple[int, int]  # From Python and from C++.
    to_storage: int


class GpuCopy:
    """The parameter that the program gets, and the means to see what the program does to it."""

    def __init__(self, values: Any, parameter: Any = None) -> None:
        """Call it outside inference mode. A given `parameter` must be on the memory of `values`."""
        if parameter is None:
            parameter = torch.Tensor._make_subclass(torch.nn.Parameter, values)
        self.values, self.parameter = values, parameter
        self._version, self._storage = self.parameter._version, self.values.untyped_storage()
        # The next three hold their values at the last exchange with the owner.
        self._requires_grad, self._grad = parameter.requires_grad, parameter.grad
        self._attributes: dict[str, Any] = vars(parameter).copy()

    def update_owner(self, owner: Any) -> None:
        """Gives the owner the changes to the parameter, other than those to its values."""
        if self.parameter.requires_grad != self._requires_grad:
            owner.requires_grad = self._requires_grad = self.parameter.requires_grad
        if self.parameter.grad is not self._grad:
            owner.follow_layout()  # A gradient has to match it.
            owner.grad = self._grad = self.parameter.grad
        before, now = self._attributes, vars(self.parameter)
        if not before and not now:
            return
        for name in {**before, **now}:
            if name not in now:
                vars(owner).pop(name, None)
            elif name not in before or before[name] is not now[name]:
                vars(owner)[name] = now[name]
        self._attributes = now.copy()

    def exchange_with(self, owner: Any) -> None:
        """Passes changes of `requires_grad`, `grad` and attributes to the owner, and then back."""
        self.update_owner(owner)
        if owner.requires_grad != self._requires_grad:
            self.parameter.requires_grad = self._requires_grad = owner.requires_grad
        if owner.grad is not self._grad:
            self.parameter.grad = self._grad = owner.grad
        attributes = owner.user_attributes()
        if attributes or self._attributes:
            self._attributes, self.parameter.__dict__ = attributes, attributes.copy()

    def pass_hooks_to(self, owner: Any) -> None:
        """Lets the parameter's gradient hooks run on the owner.

        Each hook stays in the parameter's dictionary, so that its handle can still remove it.
        """
        for kind in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            if not (hooks := getattr(self.parameter, kind)):
                continue
            for key in sorted(hooks.keys() - refusals_among(hooks)):
                if getattr(owner, kind) is None:
                    setattr(owner, kind, collections.OrderedDict())
                getattr(owner, kind)[key] = functools.partial(_run_unless_removed, hooks, key)

    def is_referred_to(self) -> bool:
        """Whether the program refers to the parameter itself."""
        return self.references().to_parameter != _OWN_REFERENCES.to_parameter

    def is_held(self) -> bool:
        """Whether the program refers to the parameter, to a view of it, or to its storage."""
        if self.references() != _OWN_REFERENCES:
            return True
        storage = self.parameter.untyped_storage()
        return storage_users(storage) != 1 + (storage is self._storage)

    def may_have_changed(self) -> bool:
        """An assignment to `.data` counts only after `follow_assignment`."""
        return may_be_written(self.values) or self.parameter._version != self._version

    def is_reassigned(self) -> bool:
        """Whether an assignment to `.data` has parted the parameter from `values`."""
        parameter = self.parameter
        return parameter.dtype is not self.values.dtype or not parameter.is_set_to(self.values)

    def follow_assignment(self) -> Any:
        """Makes `values` what was assigned to the parameter's `.data`. Returns the old values."""
        old, self.values = self.values, self.parameter.data
        self._storage = self.values.untyped_storage()
        self._version = None  # The weight now counts as changed.
        return old

    @classmethod
    def of_changed(cls, values: Any, parameter: Any = None) -> "GpuCopy":
        """Returns a copy for `values` that have to be parked before they are released."""
        with normal_tensors():
            made = cls(values, parameter)
        made._version = None
        return made

    def references(self) -> _References:
        to_parameter = sys.getrefcount(self.parameter), self.parameter._use_count()
        return _References(to_parameter, sys.getrefcount(self._storage))


# What `references` gives for any copy to which the program does not refer.
with normal_tensors():
    _OWN_REFERENCES = GpuCopy(torch.empty(1, device="cpu")).references()


class Weight:
    """The values of one parameter. If `copy` is set, that has the true ones."""

    def __init__(self, name: str, parked: ParkedTensors) -> None:
        self.name, self.parked = name, parked
        self.arrival: Arrival | None = None
        self.copy: GpuCopy | None = None
        # The keys are the aliases' ids.
        self.aliases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._owner: weakref.ref[Any] | None = None

    @property
    def owner(self) -> Any:
        return self._owner and self._owner()

    def set_owner(self, placeholder: Any, parameter: Any = None) -> None:
        """Makes `placeholder` the owner, and the old owner an alias.

        A parameter that was read from the old owner still shares the weight's memory, but an
        assignment to its `.data` no longer changes the weight. `parameter` is one that was read
        from `placeholder` when that was the owner before.
        """
        if (old := self.owner) is not None:
            self.aliases[id(old)] = old
        if self.copy is not None:
            self._hand_over(self.copy)
            self.copy = GpuCopy.of_changed(self.copy.values, parameter)
        self.aliases.pop(id(placeholder), None)
        self._owner = weakref.ref(placeholder)

    def drop_placeholder(self, placeholder: Any) -> None:
        self.aliases.pop(id(placeholder), None)
        if placeholder is self.owner:
            self._owner = None

    def layout(self) -> tuple[Any, ...]:
        return self.parked_layout() if self.copy is None else layout_of(self.copy.parameter)

    def parked_layout(self) -> tuple[Any, ...]:
        return *self.parked.layouts[0], pytorch.device(self.parked.gpu), False

    def take(self) -> GpuCopy:
        """Returns the weight on the GPU, for use on the current stream."""
        if self.copy is None:
            self.expect(*Arrival.of_each([self.parked]))
        assert self.arrival is not None and self.copy is not None
        self.arrival.take(current_stream(self.parked.gpu))
        return self.copy

    def expect(self, arrival: Arrival) -> None:
        """Prepares the GPU's copy while its values are on their way."""
        with normal_tensors():
            # PyTorch can watch only memory of its own allocators.
            values = arrival.tensor.clone() if EMULATED else arrival.tensor
            watch_for_writes(values)
            self.arrival, self.copy = arrival, GpuCopy(values)

    def adopt_memory(self, tensor: Any) -> None:
        """Makes the memory of `tensor`, which other tensors use too, the GPU's copy."""
        self.arrival = Arrival.of_present(normal_alias(tensor), self.parked.gpu)
        self.copy = GpuCopy.of_changed(self.arrival.tensor)

    def follow_assignment(self) -> "Weight | None":
        """Notices an assignment to `.data`.

        If there are aliases, they move to a backup of the old values, which is returned.
        """
        if self.copy is None or not self.copy.is_reassigned():
            return None
        assert self.arrival is not None
        old_arrival, old_values = self.arrival, self.copy.follow_assignment()
        self.arrival = old_arrival.with_tensor(self.copy.values)
        if not self.aliases:
            return None
        backup = Weight(self.name, self.parked)
        backup.arrival, backup.copy = old_arrival, GpuCopy.of_changed(old_values)
        backup.take_aliases(self)
        return backup

    def take_aliases(self, other: "Weight") -> None:
        """Both weights must belong to one schedule."""
        for key, alias in list(other.aliases.items()):
            alias._offloaded = alias._offloaded[0], self
            self.aliases[key] = other.aliases.pop(key)

    def is_held(self) -> bool:
        return self.copy is not None and self.copy.is_held()

    def try_release(self) -> bool:
        """Frees the GPU's copy, unless the program refers to it or a change cannot be parked."""
        if (copy := self.copy) is not None and (self.owner is not None or self.aliases):
            if copy.is_held() or (copy.may_have_changed() and not self._try_parking(copy)):
                return False
            self._hand_over(copy)
        self.copy, self.arrival = None, None
        return True

    def _hand_over(self, copy: GpuCopy) -> None:
        if (owner := self.owner) is not None:
            copy.update_owner(owner)
            copy.pass_hooks_to(owner)

    def _try_parking(self, copy: GpuCopy) -> bool:
        assert self.arrival is not None
        if self.layout() != self.parked_layout():
            return False
        gpu, stream = self.parked.gpu, current_stream(self.parked.gpu)
        self.arrival.take(stream)
        for writer in self.arrival.streams.keys() - {stream}:
            record_event(writer, gpu).precede(stream, gpu)
        try:
            self.parked = ParkedTensors([copy.parameter], gpu, stream)
        except MemoryError:
            return False
        pytorch.record_stream([copy.parameter], gpu, stream)  # It may have another storage by now.
        return True
