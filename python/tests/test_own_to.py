"""An object with its own `.to()` arrives as that method would make it, also as a snapshot."""

import collections
import dataclasses
import functools

import numpy as np
import pytest
import torch
from sample_objects import Box, Cache, Detections, X, Y
from support import GPU, arrived, long_pause, pause

import headrace as hr
from headrace._plan.leaves import arrays_inside

need = pytest.importorskip


class Scaled(Detections):
    def to(self, device):
        return Detections((self.x * 2).to(device), self.y, None)


def test_an_own_to_decides_what_stays_on_the_host():
    found = hr.to_device(Detections(X, Y, sizes=Y))
    assert arrived(found.y, Y) and found.sizes is Y


def test_an_inner_object_that_remembers_its_device_is_moved_all_the_same():
    class Inner:
        def __init__(self):
            self.x, self.device = X, None

        def to(self, device):
            if self.device != device:
                self.x, self.device = self.x.to(device), device
            return self

    assert arrived(hr.to_device(Detections(Inner(), Y, None)).x.x, X)


def test_an_own_to_that_computes_runs_as_it_is():
    found = hr.to_device(Scaled(X, Y, None))
    assert (found.x.device.type, found.x.tolist()) == (GPU, (X * 2).tolist())
    with pytest.raises(TypeError, match="Scaled does more than move its tensors"):
        hr.to_device(Scaled(X, Y, None), dtype="float16")


def test_an_object_that_moves_itself_and_is_given_twice_gets_two_results():
    given = Scaled(X, Y, None)
    boxed = [given]
    first, second, (third,), (fourth,) = hr.to_device([given, given, boxed, boxed])
    first.x.zero_()
    third.x.zero_()
    assert second.x.tolist() == fourth.x.tolist() == (X * 2).tolist()


def test_an_own_to_that_works_in_place_changes_only_its_result():
    class Centred(Detections):
        def to(self, device):
            return Detections(self.x.to(device, copy=True).sub_(1), self.y, None)

    class Boxes(collections.UserDict):
        def to(self, device):
            self["targets"]["x"] = self["targets"]["x"].to(device) / 2
            return self

    centred, boxes = Centred(torch.tensor([8]), Y, None), Boxes(targets={"x": torch.tensor([8])})
    found = hr.to_device([centred, boxes])
    assert (found[0].x.item(), found[1]["targets"]["x"].item()) == (7, 4)
    assert (centred.x.item(), boxes["targets"]["x"].item()) == (8, 8)


def test_an_own_to_may_make_tensors_of_numpy_arrays():
    @dataclasses.dataclass
    class Pixels:
        x: object

        def to(self, device):
            return Pixels(torch.from_numpy(self.x).to(device) / 2)

    assert hr.to_device(Pixels(X.numpy())).x.tolist() == (X / 2).tolist()


def test_an_own_to_that_uses_a_result_only_in_the_real_run_waits_for_it():
    class Checked(Detections):
        def to(self, device):
            moved = self.x.to(device)
            return Detections(moved if moved is self.x else moved + 1, self.y, None)

    pause()
    assert hr.to_device_async(Checked(X, Y, None)).result().x.tolist() == (X + 1).tolist()


def test_a_copy_of_an_object_is_a_snapshot_from_the_call_on():
    sent = Detections(hr.to_device(X), Y.clone(), sizes=[np.ones(1)])
    future = hr.to_host_async(sent, copy=True)
    sent.x, sent.sizes[0][0] = None, 0
    found = future.result()
    assert (found.x.tolist(), found.sizes[0].item()) == (X.tolist(), 1)


class Boxed(Box):
    def to(self, device):
        self.inner.x = self.inner.x.to(device)
        return self


def test_the_trial_of_an_own_to_may_read_numpy_arrays_and_changes_none():
    class Checking(Box):
        def to(self, device):
            assert (self.sizes > 0).all()
            return Box(x=self.x.to(device))

    class Halving(Box):
        def to(self, device):
            self.sizes /= 2
            self.x = self.x.to(device)
            return self

    assert arrived(hr.to_device(Checking(x=X, sizes=np.ones(2)), dtype="f2").x, X.half())
    assert hr.to_device(Halving(x=X, sizes=np.ones(2))).sizes.tolist() == [0.5, 0.5]


def test_an_object_still_shares_what_it_refers_to():
    sent = Detections(X, Y, sizes=Box(samples=X, seen=0))
    assert hr.to_device(sent).sizes is sent.sizes


def test_a_snapshot_copies_the_inner_objects_that_hold_arrays():
    sent = Boxed(inner=Box(x=X), tokenizer=Box(words=["a"]))
    sent.inner.owner = sent
    found = hr.to_device(sent, dtype=torch.float16, copy=True)
    assert arrived(found.inner.x, X.half()) and sent.inner.x is X
    assert found.inner.owner is found and found.tokenizer is sent.tokenizer


def test_a_snapshot_of_an_object_with_no_pending_view_does_not_wait():
    sent = Boxed(inner=Box(x=hr.to_device(X)), names=np.array(["a"]), step=torch.nn.ReLU())
    hr.to_host_async(sent, copy=True).result()
    long_pause(seconds=0.5)
    future = hr.to_host_async(sent, copy=True)
    assert not future.done()
    assert future.result().inner.x.equal(X)


def test_a_snapshot_finalizes_nothing_that_the_object_uses():
    closed = []

    class File(Box):
        def __del__(self):
            closed.append(self.name)

    sent = Boxed(inner=Box(x=X), log=File(name="log"))
    assert arrived(hr.to_device(sent, copy=True).inner.x, X) and closed == []


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: Box(x=x),
        lambda x: Cache(x),
        lambda x: collections.deque([x]),
        lambda x: torch.nn.ParameterList([torch.nn.Parameter(x, requires_grad=False)]),
        lambda x: need("tensordict").lazy_stack([need("tensordict").TensorDict(x=x)]),
    ],
)
def test_a_snapshot_has_its_own_arrays_wherever_the_object_keeps_them(hold):
    kept = torch.ones(2)
    found = hr.to_host(Boxed(shape=kept.shape, inner=Box(x=kept), other=hold(kept)), copy=True)
    kept.zero_()
    assert [each.tolist() for each in arrays_inside(found)] == [[1, 1]] * 2


def test_a_snapshot_clones_a_view_of_a_result_only_once_that_has_arrived():
    class Viewing(Box):
        def __copy__(self):
            return Viewing(x=self.x if self.x is sent else self.x[:])

        def to(self, device):
            return Viewing(x=self.x.to(device))

    values = torch.rand(100_000)
    sent = hr.to_device(values)
    # The first call is slow to start, and would outlast the pause.
    hr.to_host_async(Boxed(inner=Box(x=hr.to_device(-values))), copy=True).result()
    pause(seconds=0.2)
    assert hr.to_host_async(Viewing(x=sent), copy=True).result().x.equal(values)


def test_a_struct_whose_class_guards_its_slots_arrives():
    class Struct(need("msgspec").Struct, frozen=True):
        x: object

        def to(self, device):
            return Struct(self.x.to(device))

    assert arrived(hr.to_device(Struct(X)).x, X)


def test_a_snapshot_is_refused_if_an_inner_object_cannot_be_copied():
    sent = Boxed(inner=Box(x=X), other=functools.partial(print, Y))
    with pytest.raises(TypeError, match="copy=True cannot copy the object inside this Boxed"):
        hr.to_host(sent, copy=True)
