"""`offload_activations`, against the same step without it."""

import contextlib
import copy
import gc
import time

import pytest
import torch
from support import EMULATED, GPU, MIB, pause, real_gpu
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import headrace as hr
from headrace._offload import activations


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(activations, "_WORTH_PARKING_BYTES", 4096)
    monkeypatch.setattr(activations, "_IN_FLIGHT_BYTES", MIB // 4)
    with sdpa_kernel(SDPBackend.MATH):  # The other kernels' gradients vary from run to run.
        yield


def transformer(width=64):
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True, device=GPU)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def parked_bytes_become(size):
    """Dropped values are freed a moment after the GPU is done with them."""
    deadline = time.monotonic() + 10
    while hr.stats().parked_bytes != size and time.monotonic() < deadline:
        time.sleep(0.01)
    return hr.stats().parked_bytes == size


def twice(loss):
    loss.backward(retain_graph=True)
    loss.backward()


def second_order(model, x):
    (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return slope.square().sum()


def with_autocast(model, x):
    with torch.autocast(GPU, torch.bfloat16):
        return model(x).float().square().sum()


def through_views(model, x):
    first, second, third, fourth = model(x).unsafe_chunk(4, -1)
    gates = first.sigmoid_() * second.tanh_() + third.sigmoid_() * fourth
    return (gates[1:, ::2].sin() * gates[:1, :1]).sum() + nn.functional.rrelu(
        x, training=True
    ).sum()


@pytest.mark.parametrize("backward", [torch.Tensor.backward, twice])
@pytest.mark.parametrize(
    "loss_of",
    [
        lambda model, x: model(x).square().sum(),
        lambda model, x: checkpoint(model, model(x), use_reentrant=False).square().sum(),
        lambda model, x: checkpoint(model, model(x), use_reentrant=True).square().sum(),
        *(second_order, with_autocast, through_views),
    ],
)
def test_gradients_are_identical(loss_of, backward):
    model, x = transformer(), torch.randn(8, 64, 64, device=GPU, requires_grad=True)
    gradients = []
    for saving in (contextlib.nullcontext, hr.offload_activations):
        torch.manual_seed(1)
        before = hr.stats().direct_bytes
        pause()
        with saving():
            loss = loss_of(model, x)
        pause()
        backward(loss)
        gradients.append([each.grad for each in (x, *model.parameters())])
        model.zero_grad()
        x.grad = None
    assert all(map(torch.equal, *gradients))
    assert hr.stats().direct_bytes - before > 2 * MIB


def test_a_transformer_trains_with_identical_losses():
    first = transformer(64 if EMULATED else 512)
    size = (2, 16, 64) if EMULATED else (8, 128, 512)
    losses = []
    for model, saving in [
        (copy.deepcopy(first), contextlib.nullcontext),
        (first, hr.offload_activations),
    ]:
        torch.manual_seed(1)
        optimizer, found = torch.optim.AdamW(model.parameters()), []
        for _ in range(100):
            x = torch.randn(size, device=GPU)
            with saving():
                loss = nn.functional.mse_loss(model(x), x.roll(1, -1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            found.append(loss.detach())
        losses.append(torch.stack(found).tolist())
    assert losses[0] == losses[1]
    assert losses[0][-1] < losses[0][0]


def test_shared_storage_is_parked_once_parameters_never_and_nothing_leaks():
    gc.collect()
    assert parked_bytes_become(0)
    weight, x = nn.Parameter(torch.randn(96, 96, device=GPU)), torch.randn(500, 96, device=GPU)
    gc.disable()
    try:
        with hr.offload_activations():
            query, key, value = (x @ weight.T).chunk(3, -1)
            loss = ((query * key).detach() + value.sin() + query.cos()).sum() + weight.sin().sum()
            del query, key, value
        assert parked_bytes_become(x.nbytes)
        del loss
        assert parked_bytes_become(0)
    finally:
        gc.enable()


def test_a_write_that_autograd_does_not_count_still_reaches_the_backward_pass():
    weight = torch.ones(100, 100, device=GPU, requires_grad=True)
    with hr.offload_activations():
        reused = torch.ones(100, 100, device=GPU)
        losses = [(reused * weight).sum(), *(weight.exp().sum() for _ in range(20))]
        reused.data.fill_(5)
        losses.append((reused * weight).sum())
        del reused
    (losses[0] + losses[-1]).backward()
    assert weight.grad.unique().tolist() == [10]


@pytest.mark.parametrize("size", [3, 10_000])
def test_a_change_in_place_is_detected(size):
    x = torch.randn(size, device=GPU, requires_grad=True)
    with hr.offload_activations():
        y = x.exp()
    y.detach()[:2].zero_()
    with pytest.raises(RuntimeError, match="inplace operation: an output of ExpBackward0"):
        y.sum().backward()


@real_gpu
def test_the_gpu_holds_only_what_is_in_flight(monkeypatch):
    monkeypatch.setattr(activations, "_IN_FLIGHT_BYTES", 16 * MIB)
    y = x = torch.randn(MIB, device="cuda", requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(200_000_000)
    with hr.offload_activations():
        for _ in range(100):
            y = y.sin()
    y.sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 48 * MIB
    assert x.grad is not None


def test_one_result_of_the_call_serves_any_number_of_steps():
    x = torch.rand(100, 100, device=GPU, requires_grad=True)
    offloading = hr.offload_activations()
    for _ in range(2):
        with offloading, offloading:
            loss = (x + 1).sin().sum()
        assert hr.stats().parked_bytes >= x.nbytes
        assert torch.equal(torch.autograd.grad(loss, x)[0], (x + 1).cos())
