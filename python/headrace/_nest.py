"""Finds the arrays in nested containers, and builds the same nest around other arrays."""

import copy
import dataclasses
import sys
from collections import UserDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _frameworks

DEEPEST = 100
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
_BUILT_IN = frozenset({dict, list, tuple})
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__")


def is_array(value: object) -> bool:
    cls = type(value)
    if cls in _ATOMS or cls in _BUILT_IN:
        return False
    if _frameworks.of_type(cls) is not None:
        return True
    if isinstance(value, (type, getattr(sys.modules.get("numpy"), "generic", type))):
        return False
    own = getattr(value, "__dict__", ())
    return any(hasattr(cls, name) or name in own for name in _PROTOCOLS)


class _Contents(NamedTuple):
    kind: str
    keys: Sequence[Any]
    values: list[Any]
    stays: int | None = None  # The position of an array that must not move.

    def step(self, position: int) -> str:
        key = self.keys[position]
        return f".{key}" if self.kind == "dataclass" else f"[{key!r}]"


def _contents(value: Any) -> _Contents | None:
    if isinstance(value, (dict, UserDict)):
        return _Contents("dict", list(value.keys()), list(value.values()))
    if isinstance(value, (list, tuple)):
        # PyTorch needs the `batch_sizes` of such a sequence on the host.
        packed = getattr(sys.modules.get("torch.nn.utils.rnn"), "PackedSequence", ())
        stays = 1 if isinstance(value, packed) else None
        return _Contents("list or tuple", range(len(value)), list(value), stays)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return _Contents("dataclass", names, [getattr(value, name) for name in names])
    return None


def _refill(container: Any, keys: Sequence[Any], values: list[Any]) -> Any:
    """Calls no constructor of a subclass, which may take anything, and keeps its attributes."""
    cls = type(container)
    if cls is list:
        return values
    if cls is dict:
        return dict(zip(keys, values, strict=True))
    if isinstance(container, tuple):
        made = cls(values) if hasattr(cls, "n_fields") else tuple.__new__(cls, values)
        if hasattr(container, "__dict__"):
            vars(made).update(vars(container))
        return made
    made = copy.copy(container)
    if getattr(container, "__dict__", None) is container:  # Its items are its attributes.
        made.__dict__ = made
    store = cls.__setitem__ if isinstance(made, (dict, UserDict, list)) else object.__setattr__
    for key, value in zip(keys, values, strict=True):
        store(made, key, value)
    return made


class _Node(NamedTuple):
    """A container that holds arrays."""

    container: Any
    contents: _Contents
    # The leaves, if it holds nothing else; or the leaf or the node at some of its positions.
    links: "range | dict[int, int | _Node]"


class Nest:
    """`leaves` are the arrays of `tree`, and `outs` what lies in their places in `out`.

    A container that occurs twice is visited once, and is built once.
    """

    def __init__(self, tree: Any, out: Any = None, name: str = "x") -> None:
        self.name = name
        self.leaves: list[Any] = []
        self.outs: list[Any] | None = None if out is None else []
        self._tree = tree
        self._nodes: list[_Node] = []  # Children first.
        self._seen: dict[tuple[int, int], tuple[_Node | None, Any, Any]] = {}
        self._open: set[int] = set()
        self._trail: list[tuple[_Contents, int]] = []
        self._root = self._visit(tree, out)

    @property
    def lone(self) -> bool:
        return isinstance(self._root, int)

    def rebuild(self, leaves: list[Any]) -> Any:
        built: dict[int, Any] = {}

        def find(link: int | _Node) -> Any:
            return leaves[link] if isinstance(link, int) else built[id(link)]

        for node in self._nodes:
            if isinstance(node.links, range):
                values = leaves[node.links.start : node.links.stop]
            else:
                values = node.contents.values.copy()
                for position, link in node.links.items():
                    values[position] = find(link)
            built[id(node)] = _refill(node.container, node.contents.keys, values)
        return self._tree if self._root is None else find(self._root)

    def outline(self) -> list[list[str]]:
        """The keys that lead to arrays, as text that is the same in every process."""
        return [
            [
                repr(key) if type(key) in _ATOMS else ""
                for position, key in enumerate(node.contents.keys)
                if isinstance(node.links, range) or position in node.links
            ]
            for node in self._nodes
        ]

    def path(self, leaf: int, name: str | None = None) -> str:
        steps = ""
        wanted: int | _Node = leaf
        for node in self._nodes:
            links = enumerate(node.links) if isinstance(node.links, range) else node.links.items()
            for position, link in links:
                if link is wanted or (isinstance(link, int) and link == wanted):
                    steps, wanted = node.contents.step(position) + steps, node
                    break
        return (name or self.name) + steps

    def _here(self, name: str, most_steps: int = DEEPEST) -> str:
        return name + "".join(each.step(position) for each, position in self._trail[:most_steps])

    def _visit(self, value: Any, out: Any) -> int | _Node | None:
        if is_array(value):
            if self.outs is not None:
                if not is_array(out):
                    self._refuse_out("an array", out)
                self.outs.append(out)
            self.leaves.append(value)
            return len(self.leaves) - 1
        key = (id(value), id(out))
        if key in self._seen:
            return self._seen[key][0]
        contents = _contents(value)
        if contents is None:
            return None
        if id(value) in self._open:
            raise ValueError(f"{self._here(self.name)} is a container that contains itself")
        if len(self._trail) >= DEEPEST:
            raise ValueError(f"{self._here(self.name, 5)}... is nested more than {DEEPEST} deep")
        self._open.add(id(value))
        links = self._link(contents, out)
        self._open.remove(id(value))
        node = _Node(value, contents, links) if links else None
        self._seen[key] = (node, value, out)
        if node is not None:
            self._nodes.append(node)
        return node

    def _link(self, contents: _Contents, out: Any) -> "range | dict[int, int | _Node]":
        classes = set(map(type, contents.values))
        if classes <= _ATOMS:
            return {}
        if self.outs is None and contents.stays is None and all(map(_frameworks.of_type, classes)):
            first = len(self.leaves)
            self.leaves += contents.values
            return range(first, len(self.leaves))
        outs = self._places_in(out, contents)
        links = {}
        for position, value in enumerate(contents.values):
            if position == contents.stays:
                continue
            self._trail.append((contents, position))
            link = self._visit(value, outs.get(contents.keys[position]))
            self._trail.pop()
            if link is not None:
                links[position] = link
        return links

    def _places_in(self, out: Any, contents: _Contents) -> dict[Any, Any]:
        """Where `out` has nothing, only an array will complain."""
        if out is None:
            return {}
        found = None if is_array(out) else _contents(out)
        if found is None or found.kind != contents.kind:
            self._refuse_out(f"a {contents.kind}", out)
        assert found is not None
        places = dict(zip(found.keys, found.values, strict=True))
        for key in places.keys() - set(contents.keys):
            raise ValueError(
                f"{self._here('out')} has {key!r}, and {self._here(self.name)} has not"
            )
        return places

    def _refuse_out(self, wanted: str, out: Any) -> None:
        found = "missing" if out is None else f"of type {type(out).__name__}"
        raise ValueError(f"{self._here('out')} is {found}, but {self._here(self.name)} is {wanted}")
