"""Takes each kind of container apart, and builds a container of the same type with new values."""

import collections
import copy
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from .leaves import BYTES_LIKE, arrays_inside, is_plain_value

MAPPING, SEQUENCE, NAMESPACE = "mapping", "sequence", "namespace"


@dataclasses.dataclass(frozen=True, slots=True)
class Attribute:
    """The key of a container's attribute, as opposed to the key of one of its items."""

    name: str


class Contents(NamedTuple):
    """The keys and values of a container: first its items, and then its attributes."""

    kind: str
    # An item has its own key or its index, and an attribute has an `Attribute`.
    keys: Sequence[Any]
    values: list[Any]
    # How many of the keys and values are items.
    items: int
    store: str | None = None  # The attribute in which a user's class keeps its items.
    host_only_position: int | None = None  # The position of an array that must stay on the host.

    def step(self, position: int) -> str:
        """Returns the text that selects a value in a path, such as "['ids']" or ".mask"."""
        key = self.keys[position]
        return f".{key.name}" if isinstance(key, Attribute) else f"[{key!r}]"


def contents_of(value: Any) -> Contents | None:
    """Returns the contents of `value`, or None if it is not a container."""
    cls = type(value)
    if cls is dict:
        return Contents(MAPPING, list(value), list(value.values()), len(value))
    if cls is list or cls is tuple:
        return Contents(SEQUENCE, range(len(value)), list(value), len(value))
    keys: list[Any]
    if isinstance(value, collections.ChainMap):  # Its attribute `maps` also has the hidden items.
        kind, keys, values = NAMESPACE, [], []
    elif isinstance(value, Mapping):
        kind, keys = MAPPING, list(value.keys())
        values = [value[key] for key in keys]
    elif isinstance(value, (Sequence, set, frozenset)) and not isinstance(value, BYTES_LIKE):
        kind, values = SEQUENCE, list(value)
        keys = list(range(len(values)))
    elif _is_namespace(value):
        kind, keys, values = NAMESPACE, [], []
    else:
        return None

    items, attributes = len(keys), attributes_of(value)
    store = None
    if kind != NAMESPACE and not isinstance(value, (dict, list, tuple)):
        store = next(
            (name for name, each in attributes.items() if _is_item_store(each, keys, values)), None
        )
        if store is None and not _items_are_attributes(attributes, keys, values):
            attributes = {}  # The class computes its items from these attributes.
    named = dict(zip(keys, values, strict=True)) if attributes and kind == MAPPING else {}
    for name, each in attributes.items():
        if name != store and (name not in named or named[name] is not each):
            keys.append(Attribute(name))
            values.append(each)
    # PyTorch needs the `batch_sizes` of a PackedSequence, its second field, on the host.
    packed = getattr(sys.modules.get("torch.nn.utils.rnn"), "PackedSequence", ())
    return Contents(kind, keys, values, items, store, 1 if isinstance(value, packed) else None)


def rebuild_container(container: Any, contents: Contents, values: list[Any]) -> Any:
    """Returns a container of the same type, with `values` in place of the old values.

    A constructor may expect any arguments, so calling it is the last resort. If that fails too,
    this function raises TypeError.
    """
    cls = type(container)
    if cls is list:
        return values
    if cls is dict:
        return dict(zip(contents.keys, values, strict=True))
    if cls is tuple:
        return tuple(values)
    keys, items = contents.keys[: contents.items], values[: contents.items]
    attributes = attributes_of(container)
    if isinstance(container, tuple):
        made = cls(items) if hasattr(cls, "n_fields") else tuple.__new__(cls, items)
        if attributes:
            vars(made).update(attributes)
    elif isinstance(container, (dict, list)):
        made = _filled_copy(container, keys, items)
    elif contents.store is not None:
        made = copy.copy(container)
        store = attributes[contents.store]
        inner = contents_of(store)
        assert inner is not None
        if _has_items_by_key(store, keys, contents.values):  # The store may have another order.
            items = list(map(dict(zip(keys, items, strict=True)).get, inner.keys[: inner.items]))
        new_store = rebuild_container(store, inner, items + inner.values[inner.items :])
        set_attribute(made, contents.store, new_store)
    elif contents.kind == NAMESPACE or _items_are_attributes(attributes, keys, contents.values):
        made = copy.copy(container)
    else:
        made = _constructed(container, contents, items)

    for key, old, new in zip(contents.keys, contents.values, values, strict=True):
        if isinstance(key, Attribute):
            set_attribute(made, key.name, new)
        elif key in attributes and attributes[key] is old and key != contents.store:
            set_attribute(made, key, new)  # The item is an attribute as well.
    return made


def update_in_place(container: Any, keys: Sequence[Any], values: list[Any]) -> bool:
    """Puts `values` into `container`, beside any other items. Returns False if it is immutable."""
    contents = contents_of(container)
    assert contents is not None
    old = dict(zip(contents.keys, contents.values, strict=True))
    try:
        for key, value in zip(keys, values, strict=True):
            if key in old and old[key] is value:
                continue
            if isinstance(key, Attribute):
                setattr(container, key.name, value)
            else:
                container[key] = value
    except (AttributeError, IndexError, TypeError):
        return False
    return True


def _is_namespace(value: Any) -> bool:
    arguments = getattr(sys.modules.get("argparse"), "Namespace", ())
    cls = type(value)
    return (
        isinstance(value, (SimpleNamespace, arguments))
        or dataclasses.is_dataclass(cls)
        or hasattr(cls, "__attrs_attrs__")
    )


def attributes_of(value: Any) -> dict[str, Any]:
    """Returns an object's attributes, both from its `__dict__` and from its slots."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def set_attribute(value: Any, name: str, content: Any) -> None:
    """Sets an attribute directly, bypassing any property or `__setattr__` of the class."""
    if isinstance(slot := getattr(type(value), name, None), MemberDescriptorType):
        slot.__set__(value, content)
    else:
        vars(value)[name] = content


def _is_item_store(store: Any, keys: list[Any], values: list[Any]) -> bool:
    """Whether the attribute value `store` has exactly these objects as its items."""
    if not isinstance(store, (dict, list, tuple, collections.deque)) or len(store) != len(values):
        return False
    stored = store.values() if isinstance(store, dict) else store
    in_order = all(one is other for one, other in zip(stored, values, strict=True))
    return in_order or _has_items_by_key(store, keys, values)


def _has_items_by_key(store: Any, keys: Sequence[Any], values: list[Any]) -> bool:
    pairs = zip(keys, values, strict=False)
    return isinstance(store, dict) and all(
        key in store and store[key] is each for key, each in pairs
    )


def _items_are_attributes(
    attributes: dict[str, Any], keys: Sequence[Any], values: list[Any]
) -> bool:
    """Whether a mapping keeps each of its items as the attribute of that name."""
    return bool(keys) and _has_items_by_key(attributes, keys, values)


def _filled_copy(container: Any, keys: Sequence[Any], items: list[Any]) -> Any:
    """Copies a subclass of dict or list, and fills the copy with `items`.

    The base class's methods do the filling, since a subclass may forbid assignment or convert what
    is assigned.
    """
    base: Any = next(
        each for each in (collections.OrderedDict, dict, list) if isinstance(container, each)
    )
    made = base.__new__(type(container))
    if isinstance(container, collections.defaultdict):
        made.default_factory = container.default_factory
    if base is list:
        list.extend(made, items)
    else:
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(made, key, item)
    if getattr(container, "__dict__", None) is container:  # The container is its own `__dict__`.
        object.__setattr__(made, "__dict__", made)
    else:
        for name, each in attributes_of(container).items():
            set_attribute(made, name, each)
    return made


def _constructed(container: Any, contents: Contents, items: list[Any]) -> Any:
    """Rebuilds a container by calling its class, and checks that no item or array was lost."""
    cls = type(container)
    if isinstance(container, collections.deque):
        made = copy.copy(container)
        made.clear()
        made.extend(items)
        return made
    is_mapping = contents.kind == MAPPING
    try:
        made = cls(dict(zip(contents.keys, items, strict=False)) if is_mapping else items)
        kept = list(made.values() if is_mapping else made)
    except Exception:  # The class is the user's own, and may raise anything.
        kept = []
    known = {id(each) for item in contents.values for each in arrays_inside(item)}
    loses_arrays = any(id(each) not in known for each in arrays_inside(container))
    if loses_arrays or sorted(map(id, kept)) != sorted(map(id, items)):
        plain = "dict" if is_mapping else "list"
        raise TypeError(f"a {cls.__name__} cannot be built from its items; pass a {plain} of them")
    for name, each in attributes_of(container).items():
        if is_plain_value(each):
            set_attribute(made, name, each)
    return made
