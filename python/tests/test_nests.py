import collections
import dataclasses
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import emulated, noise, peek, same

import headrace as hr

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    inner: object
    label: str = dataclasses.field(init=False, default="kept")


class Batch(collections.UserDict):
    def __init__(self, data, source):
        super().__init__(data)
        self.source = source


class Row(list):
    pass


arrays = st.builds(noise, st.integers(0, 5), st.sampled_from(["u1", "f4"]))
others = st.sampled_from([None, 1, "text", b"bytes", np.float32(2), np.ndarray, {1, 2}, range(3)])
nests = st.recursive(
    arrays | others,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, Row)),
        *(
            st.dictionaries(st.text(max_size=2) | st.integers(), inner, max_size=3).map(kind)
            for kind in (dict, collections.OrderedDict, lambda data: Batch(data, "disk"))
        ),
        st.builds(Pair, inner, inner),
        inner.map(Frozen),
    ),
)


def pairs(sent, found):
    """The arrays of two nests that are otherwise alike."""
    if isinstance(sent, np.ndarray):
        yield sent, found
        return
    assert type(found) is type(sent)
    if isinstance(sent, (dict, Batch)):
        assert list(found) == list(sent)
        assert getattr(found, "source", None) == getattr(sent, "source", None)
        sent, found = list(sent.values()), list(found.values())
    elif isinstance(sent, Frozen):
        sent, found = [sent.inner, sent.label], [found.inner, found.label]
    if isinstance(sent, (list, tuple)):
        for one, other in zip(sent, found, strict=True):
            yield from pairs(one, other)
    else:
        assert found is sent


@given(nests)
def test_a_nest_keeps_its_containers_and_moves_as_one_batch(nest):
    before = hr.stats().copies
    on_gpu = hr.to_device(nest)
    assert hr.stats().copies - before <= 1
    for sent, found in pairs(nest, on_gpu):
        same(peek(found), sent)
    back = hr.to_host(on_gpu)
    for sent, found in pairs(nest, back):
        same(found, sent)
        found[...] = 0
    if list(pairs(nest, back)):
        assert hr.to_host(on_gpu, out=back) is back
    for sent, found in pairs(nest, back):
        same(found, sent)


def test_containers_keep_what_else_they_have():
    state = collections.OrderedDict(weight=noise(3))
    state._metadata = {"version": 2}
    counts = collections.defaultdict(list, a=noise(3))
    moved = hr.to_device([state, counts, os.times_result([noise(3), 1, 2, 3, 4])])
    assert moved[0]._metadata == {"version": 2}
    assert moved[1].default_factory is list
    assert isinstance(moved[2].user, hr.DeviceArray)
    assert isinstance(state["weight"], np.ndarray)


def test_out_is_matched_by_key():
    a, b = noise(4), noise(4)
    out = hr.to_host(hr.to_device({"a": a, "b": b, "n": 1}), out={"b": noise(4), "a": noise(4)})
    same(out["a"], a)
    same(out["b"], b)


def test_arrays_on_the_same_bytes_get_results_of_their_own():
    array = noise((20, 30), "f4")
    sent = [array, array, array[...], array.T, array.reshape(-1)]
    back = hr.to_host(hr.to_device(sent))
    back[0][...] = 0
    for found, expected in zip(back[1:], sent[1:], strict=True):
        same(found, expected)


def test_other_types_on_the_same_bytes_are_not_confused():
    array = noise(6, "<u4")
    sent = [array, array.view(">u4"), array.view("i4"), array.view("u2")]
    for one, found in zip(sent, hr.to_host(hr.to_device(sent, dtype="i8")), strict=True):
        same(found, one.astype("i8"))


def test_dtype_applies_to_its_own_kind_in_a_nest():
    nest = [np.ones(2, each) for each in ("f8", "i8", "u1", "?")]

    def types(dtype):
        return [each.dtype.str[1:] for each in hr.to_device(nest, dtype=dtype)]

    assert types("float16") == ["f2", "i8", "u1", "b1"]
    assert types(np.int32) == ["f8", "i4", "i4", "b1"]
    assert types({"u1": "f4", bool: "u1"}) == ["f8", "i8", "f4", "u1"]


def test_what_is_in_place_passes_through():
    array = noise(3)
    on_gpu = hr.to_device(array)
    assert hr.to_host(array) is array
    assert hr.to_device(on_gpu) is on_gpu
    same(hr.to_host(array, dtype="i2"), array.astype("i2"))
    same(peek(hr.to_device(on_gpu, dtype="i1")), array.astype("i1"))


@emulated
def test_a_nest_may_span_gpus():
    arrays = [noise(100_000), noise((50, 60)).T]
    on_gpus = [hr.to_device(arrays[0], 0), hr.to_device(arrays[1], "cuda:1")]
    together = hr.to_device(on_gpus, 1)
    assert [each.device for each in on_gpus + together] == [0, 1, 1, 1]
    for sent, found in zip(arrays * 2, hr.to_host(on_gpus + together), strict=True):
        same(found, sent)


def test_a_shared_container_gets_results_for_each_place_within_a_limit():
    nest, no_arrays = [noise(3)], [1]
    first, second = hr.to_device([nest, nest])
    assert first[0]._memory.address != second[0]._memory.address
    for _ in range(80):
        nest, no_arrays = [nest, nest], [no_arrays, no_arrays]
    assert hr.to_device(no_arrays) is no_arrays
    with pytest.raises(ValueError, match="repeats containers over 100,000 times"):
        hr.to_device(nest)


def test_cycles_and_absurd_depths_are_refused():
    cycle = {"a": [noise(3)]}
    cycle["a"].append(cycle)
    with pytest.raises(ValueError, match=r"x\['a'\]\[1\] is a container that contains itself"):
        hr.to_device(cycle)
    deep = noise(3)
    for _ in range(100_000):
        deep = (deep,)
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        hr.to_host(deep)


def test_a_dict_whose_items_are_its_attributes_stays_one():
    class Attributes(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    sent = Attributes(x=noise(3))
    found = hr.to_device(sent)
    assert found.x is found["x"] and isinstance(found.x, hr.DeviceArray)
    assert isinstance(sent.x, np.ndarray)
