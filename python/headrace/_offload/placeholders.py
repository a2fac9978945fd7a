"""What an offloaded module holds in place of its parameters.

Reading `module.weight` gives a parameter with memory on the GPU, so every operator runs as it would
in a resident model. Hooks or a `__torch_function__` would turn some of PyTorch's fused paths off.
Listing the parameters gives placeholders instead, so that it fetches nothing.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only

from .._devices import HOST
from .._execute.move import Move
from .._tracing import uncompiled
from .gradients import allow_gradient, refuse_gradient
from .schedule import Schedule, all_schedules
from .storages import forbid_access, is_needed_by_cpp
from .tensors import normal_alias, normal_tensors
from .weights import Weight, layout_of

_ALIASES = (torch.ops.aten.detach.default, torch.ops.aten.alias.default)
_OWN_ATTRIBUTES = ("_offloaded", "_is_param")
HOW_TO_RESTORE = (
    "first call remove() on the result of headrace.offload, or replace the weight with its clone() "
    "if it came from an offloaded model's state_dict()"
)
FIXED_LAYOUT = (
    f"an offloaded weight keeps its shape, type, device and memory format; {HOW_TO_RESTORE}"
)
_NO_MEMORY = (
    "an offloaded weight has no memory of its own; read it as its module's attribute, or copy it "
    "with headrace.to_host(model.state_dict(), copy=True)"
)


class OffloadedTensor(torch.Tensor):  # type: ignore[misc]
    """Has the shape, the type and the device of a weight, and fetches it for each operator."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _offloaded: tuple[Schedule, Weight]

    @classmethod
    def of(cls, schedule: Schedule, weight: Weight) -> "OffloadedTensor":
        shape, strides, dtype, device, _ = weight.layout()
        made: OffloadedTensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, dtype=dtype, device=device
        )
        made._offloaded = schedule, weight
        forbid_access(made, _NO_MEMORY)  # An extension may read the storage.
        return made

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if operator in _ALIASES:
            return arguments[0]._alias()
        if torch.Tag.inplace_view in operator.tags and isinstance(arguments[0], cls):
            raise RuntimeError(f"{operator} would change the layout of an offloaded weight")
        # Here PyTorch counts no versions, neither for this operator nor for a view that it returns.
        schema = operator._schema.arguments
        may_write = any(each.alias_info for each in schema)
        if may_write:
            names = (each.name for each in schema)
            by_name = dict(zip(names, arguments, strict=False)) | (options or {})
            written = [by_name.get(each.name) for each in schema if each.is_write]
            tree_map_only(cls, cls._count_write, written)
        originals = {}

        def fetch(placeholder: OffloadedTensor) -> Any:
            fetched = placeholder.on_gpu()
            if may_write:
                fetched.data_ptr()  # The weight then counts as written.
            originals[id(fetched)] = placeholder
            return fetched

        arguments, options = tree_map_only(cls, fetch, (arguments, options or {}))
        result = operator(*arguments, **options)
        return originals.get(id(result), result)

    @uncompiled
    def on_gpu(self) -> Any:
        """Returns the weight as a plain tensor on the GPU."""
        with self._weight() as (schedule, weight):
            return schedule.take(weight).parameter.detach()

    @contextlib.contextmanager
    def _weight(self) -> Iterator[tuple[Schedule, Weight]]:
        """Locks the schedule. An alias first gets its own weight, if `.data` has been assigned."""
        schedule = self._offloaded[0]
        with schedule.lock:
            schedule.follow_assignment(self._offloaded[1])
            yield self._offloaded

    @uncompiled
    def _alias(self) -> Any:
        with self._weight() as (schedule, weight), normal_tensors():
            made = self.of(schedule, weight)
            weight.aliases[id(made)] = made
            return made

    def leave_module(self) -> None:
        """Remembers this placeholder, if the program holds the parameter that was read from it."""
        with self._weight() as (schedule, weight):
            if weight.owner is self and weight.copy and weight.copy.is_referred_to():
                schedule.replaced[weight.copy.parameter] = self

    def take_place_of(self, replaced: Any, parameter: Any) -> None:
        """Makes an alias its weight's owner, if it replaces the owner or if there is none.

        `parameter` is None, or what the program has read from this placeholder and now puts back.
        """
        with self._weight() as (_, weight):
            owner = weight.owner
            if owner is not self and (owner is None or owner is replaced):
                weight.set_owner(self, parameter)

    @uncompiled
    def _count_write(self) -> None:
        """Autograd may have saved `module.weight`, and checks its version in the backward pass."""
        with self._weight() as (_, weight):
            if weight.copy is not None:
                torch.autograd.graph.increment_version(weight.copy.parameter)

    def host_copy(self) -> Any:
        return Move(self.on_gpu(), HOST, copy=True).run()

    def as_parameter(self, place: object) -> Any:
        """Returns the value of `module.weight`. The caller holds the schedule's lock.

        A weight has one owner. Any other parameter on its memory is turned into an ordinary one
        here, and then keeps the weight on the GPU.
        """
        schedule, weight = self._offloaded
        if weight.owner is self:
            copy = schedule.take(weight, place)
            copy.exchange_with(self)
            if torch.is_grad_enabled():
                refuse_gradient(copy.parameter, weight.name)
            return copy.parameter
        for parameter, former in schedule.replaced.items():
            if former is self:  # A tied weight was replaced under another name, but not this one.
                return parameter
        if self.is_leaf:
            restore_tensor(self, self.on_gpu())
        return self

    def update_from_parameter(self) -> None:
        """Takes over the layout, `requires_grad` and the attributes of `module.weight`.

        The caller holds the schedule's lock.
        """
        weight = self._offloaded[1]
        if weight.owner is not self:
            return
        if weight.copy is not None:
            weight.copy.update_owner(self)
        self.follow_layout()

    def follow_layout(self) -> None:
        """The caller holds the schedule's lock."""
        schedule, weight = self._offloaded
        if layout_of(self) != weight.layout():
            with normal_tensors():
                torch.Tensor.data.__set__(self, self.of(schedule, weight))

    def user_attributes(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name not in _OWN_ATTRIBUTES}

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        if values is self:
            return
        shape, _, dtype, device, _ = self._offloaded[1].parked_layout()
        if (values.shape, values.dtype, values.device) != (shape, dtype, device):
            raise RuntimeError(FIXED_LAYOUT)
        self._reassign(values)

    @uncompiled
    def _reassign(self, values: Any) -> None:
        is_offloaded = isinstance(values, OffloadedTensor)
        # Another schedule's lock must not be taken under this one's.
        on_gpu = normal_alias(values.on_gpu() if is_offloaded else values)
        with self._weight() as (schedule, weight), normal_tensors():
            its_schedule, source = values._offloaded if is_offloaded else (None, None)
            if source is weight:
                return
            if weight.owner is not self:  # An alias becomes an ordinary tensor.
                restore_tensor(self, on_gpu)
                return
            schedule.take(weight).parameter.data = on_gpu
            self.update_from_parameter()
            # A backup's aliases move to this weight, since two weights that share their memory
            # could not leave the GPU.
            if source and source.owner is None and its_schedule is schedule:
                schedule.follow_assignment(weight)
                weight.take_aliases(source)

    def data_ptr(self) -> NoReturn:
        raise RuntimeError(_NO_MEMORY)

    def untyped_storage(self) -> NoReturn:
        raise RuntimeError(_NO_MEMORY)

    def tolist(self) -> Any:
        return self.on_gpu().tolist()

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"OffloadedTensor(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._as_own_kind(self.on_gpu().clone())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_own_kind(self.host_copy()).__reduce_ex__(protocol)

    def _as_own_kind(self, values: Any) -> Any:
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(values, self.requires_grad) if is_parameter else values


def offloaded_among(tensors: Iterable[Any]) -> set[Any]:
    """Returns the placeholders, and the weights that were read from a model that is offloaded."""
    copies = (
        each.copy
        for schedule in all_schedules()
        for each in schedule.weights
        if each.owner is not None
    )
    fetched = {copy.parameter for copy in copies if copy}
    return {each for each in tensors if isinstance(each, OffloadedTensor) or each in fetched}


def swap_contents(parameter: Any, other: Any) -> None:
    """Exchanges the types and the values of two tensors, so that references to them stay valid."""
    other.requires_grad = parameter.requires_grad
    torch.clear_autocast_cache()  # Its weak references to parameters would forbid the exchange.
    torch._C._swap_tensor_impl(parameter, other)
    parameter.__class__, other.__class__ = type(other), type(parameter)
    # The hooks stay with the Python object. Assigning them attaches them to its new contents.
    parameter._backward_hooks = parameter._backward_hooks
    parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks


def make_placeholder(parameter: Any, schedule: Schedule, weight: Weight) -> None:
    """Turns `parameter` itself into a placeholder."""
    old = OffloadedTensor.of(schedule, weight)
    swap_contents(parameter, old)
    parameter._offloaded, parameter._is_param = (schedule, weight), True
    weight.set_owner(parameter)
    refuse_gradient(parameter, weight.name)
    # The exchange has left the parameter's former contents in `old`. The autograd graph of an
    # earlier pass may refer to those, and must neither take a gradient nor waste their memory.
    if not old.is_inference():
        refuse_gradient(old, weight.name)
        if not is_needed_by_cpp(old):
            old.data = old.new_empty(0)


def restore_tensor(placeholder: Any, values: Any) -> None:
    """Turns `placeholder` itself into a plain tensor or parameter on the memory of `values`."""
    allow_gradient(placeholder)
    schedule, weight = placeholder._offloaded
    weight.drop_placeholder(placeholder)
    with normal_tensors():
        old = placeholder._as_own_kind(values.detach())
        swap_contents(placeholder, old)
    # `old` now has the placeholder's contents. It lives on as an alias if autograd has saved them.
    old._offloaded, weight.aliases[id(old)] = (schedule, weight), old
    for name in _OWN_ATTRIBUTES:
        vars(placeholder).pop(name, None)
