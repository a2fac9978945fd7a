"""Offloaded weights on other streams than the one that fetched them."""

import contextlib
import threading
from unittest import mock

import pytest
import torch
from sample_model import WIDTH, run_all_layers, weights_on_gpu
from support import EMULATED, GPU, real_gpu, side_stream

import headrace as hr
from headrace import _core
from headrace._offload.schedule import Schedule


@real_gpu
def test_other_streams_work_and_a_graph_capture_is_refused(models, tokens):
    model, twin = models
    hr.offload(model)
    expected = twin(tokens)
    torch.cuda.synchronize()
    outputs = []
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 2:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            outputs.append(model(tokens))
    torch.cuda.synchronize()
    assert all(torch.equal(each, expected) for each in outputs)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        model.layers[0].weight.mul_(2), twin.layers[0].weight.mul_(2)
    for layer in model.layers[1:]:
        layer(torch.ones(WIDTH, device=GPU))
    torch.cuda.synchronize()
    assert torch.equal(model(tokens), twin(tokens))
    with (
        pytest.raises(RuntimeError, match="cannot be captured"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        model(tokens.add_(0))  # PyTorch would warn of an empty graph.


@contextlib.contextmanager
def switched_by(set_stream, stream):
    before = torch.cuda.current_stream()
    set_stream(stream)
    yield
    set_stream(before)


SWITCHES = {
    "cuda.stream": torch.cuda.stream,
    "cuda.Stream": lambda stream: stream,
    "Stream": lambda stream: torch.Stream(stream.stream_id, 0, stream.device_type),
    "cuda.set_stream": lambda stream: switched_by(torch.cuda.set_stream, stream),
    "accelerator": lambda stream: switched_by(torch.accelerator.set_stream, stream),
}


@real_gpu
@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("late", ["reader", "user"])
@pytest.mark.parametrize("read_inside", [False, True])
def test_a_weight_may_be_used_on_another_stream_than_it_was_read_on(
    models, switch, late, read_inside
):
    """A late reader delays the weight's arrival. A late user outlasts the weight's release."""
    model, twin = models
    hr.offload(model)
    x = torch.ones(WIDTH, device=GPU)
    found = torch.zeros(WIDTH, WIDTH, device=GPU)

    side = torch.cuda.Stream()

    def on(is_side):
        return SWITCHES[switch](side) if is_side else contextlib.nullcontext()

    def run_other_layers():
        with on(read_inside):
            for layer in model.layers[4:]:
                layer(x)
        torch.cuda.synchronize()

    for _ in range(2):  # The first launch of a kernel would wait for the stall.
        found.zero_(), run_other_layers()
        with on(read_inside):
            torch.cuda._sleep(100_000_000 if late == "reader" else 1)
            weight = model.layers[1].weight.T
        with on(not read_inside):
            torch.cuda._sleep(100_000_000 if late == "user" else 1)
            found.copy_(weight)
        del weight
        run_other_layers()
        assert torch.equal(found, twin.layers[1].weight.T)


def test_code_that_switches_streams_still_compiles_whole(models):
    hr.offload(models[0])
    side = torch.Stream(GPU)

    @torch.compile(backend="eager", fullgraph=True)
    def double(x):
        with side:
            return 2 * x

    found = double(torch.ones(3, device=GPU))
    side.synchronize()
    assert found.tolist() == [2, 2, 2]


def test_only_the_weights_that_are_held_go_along_to_a_new_stream(models, monkeypatch):
    model, _ = models
    hr.offload(model)
    weights = [next(each.parameters())._offloaded[1] for each in model.layers]
    held = [model.layers[1].weight, model.layers[2].weight[3].data]
    assert model.layers[3].weight.numel()
    taken = []
    for n, weight in enumerate(weights):
        monkeypatch.setattr(weight, "take", lambda n=n: taken.append(n))
    with torch.Stream(GPU):
        assert sorted(taken) == [1, 2]
        held.pop(), taken.clear()
    assert taken == [1]


def test_a_stream_switch_leaves_the_mark_that_detects_writes_alone(models, monkeypatch):
    """Any thread may switch, while another writes to the weight."""
    model, side = models[0], torch.Stream(GPU)
    hr.offload(model)
    weight = model.layers[1].weight
    with monkeypatch.context() as patch:
        if EMULATED:
            other = side_stream()
            patch.setattr("headrace._offload.weights.current_stream", lambda _: other)
        patch.setattr(torch.Tensor, "data_ptr", lambda _: pytest.fail("this clears the mark"))
        with side:
            pass
    assert torch._C._is_cow_tensor(weight)


def streams_in_use(model):
    return {stream for each in weights_on_gpu(model) for stream in each.arrival.streams}


@real_gpu
def test_an_external_stream_may_be_destroyed_once_it_is_left(models, tokens):
    model, twin = models
    hr.offload(model)
    found = torch.zeros(WIDTH, WIDTH, device=GPU)
    for _ in range(2):  # The first launch of a kernel would wait for the stall.
        found.zero_(), torch.cuda.synchronize()
        held, owner = model.layers[1].weight, _core.Stream(0)
        with torch.cuda.stream(torch.cuda.ExternalStream(owner.handle)):
            run_all_layers(model)
            torch.cuda._sleep(200_000_000)
            found.copy_(held)
        assert owner.handle not in streams_in_use(model)
        del held
        run_all_layers(model), run_all_layers(model)
        del owner
        assert torch.equal(model(tokens), twin(tokens))
        torch.cuda.synchronize()
        assert torch.equal(found, twin.layers[1].weight)


def test_an_external_stream_is_forgotten_when_the_last_thread_leaves_it(models, monkeypatch):
    model, external = models[0], side_stream()
    hr.offload(model)
    monkeypatch.setattr("headrace._offload.schedule.external_stream", lambda _: external)
    monkeypatch.setattr("headrace._offload.weights.current_stream", lambda _: external)
    held, schedule = model.layers[1].weight, model.layers[1]._parameters.schedule
    other = threading.Thread(target=schedule.prepare_switch)
    other.start(), other.join()
    assert held.numel() and external in streams_in_use(model)
    schedule.prepare_switch()
    assert external not in streams_in_use(model)


@real_gpu
def test_record_stream_protects_a_view_of_a_weight(models):
    model, twin = models
    hr.offload(model)
    found, side = torch.zeros(WIDTH, WIDTH, device=GPU), torch.cuda.Stream()
    for _ in range(2):  # The first launch of a kernel would wait for the stall.
        found.zero_(), run_all_layers(model)
        view = model.layers[1].weight.T
        side.wait_stream(torch.cuda.current_stream())
        with mock.patch.object(Schedule, "follow_switch"), side:  # As with an extension's stream.
            torch.cuda._sleep(200_000_000)
            found.copy_(view)
        view.record_stream(side)
        del view
        run_all_layers(model)
        torch.cuda.synchronize()
        assert torch.equal(found, twin.layers[1].weight.T)
