"""`sleep` and `wake`."""

import copy

import pytest
import torch
from support import EMULATED, GPU, on_gpu, pause
from test_load import assert_same_tensors
from torch import nn

import headrace as hr


def network():
    model = nn.Sequential(nn.Linear(600, 600), nn.BatchNorm1d(600), nn.Linear(600, 600))
    model[2].weight = model[0].weight
    return hr.move_(model)


def train(model, optimizer):
    torch.manual_seed(0)
    model(torch.randn(4, 600, device=GPU)).square().sum().backward()
    optimizer.step()


def test_training_goes_on_unchanged_after_a_sleep():
    model = network()
    twin = hr.move_(copy.deepcopy(model))
    optimizer, other = (torch.optim.AdamW(each.parameters()) for each in (model, twin))
    train(model, optimizer), train(twin, other)
    hr.move_(model), hr.move_(optimizer)  # On the emulated device, new tensors are on the host.
    size = 4 * sum(each.nbytes for each in model.parameters())
    before = 0 if EMULATED else torch.cuda.memory_allocated()
    pause()
    sleepers = hr.sleep(model), hr.sleep(optimizer)
    assert sum(each.freed_bytes for each in sleepers) >= size
    assert EMULATED or before - torch.cuda.memory_allocated() >= size
    overwritten = [torch.zeros(600, 600, device=GPU) for _ in range(4)]
    for each in sleepers * 2:
        each.wake()
    del overwritten
    assert all(type(each) is nn.Parameter and on_gpu(each) for each in model.parameters())
    train(model, optimizer), train(twin, other)
    assert_same_tensors(model.state_dict(), twin.state_dict())


def test_any_use_of_a_sleeping_model_raises():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer)
    hr.sleep(model)
    x = torch.ones(4, 600, device=GPU)
    for use in (lambda: model(x), model.state_dict, model.cpu, optimizer.step, optimizer.zero_grad):
        with pytest.raises(RuntimeError, match="asleep"):
            use()
    assert "Linear" in repr(model)
    hr.sleep(model).wake()
    assert model(x).shape == x.shape


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "layer",
    [nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval(), nn.LayerNorm(3)],
    ids=["convolution", "batch-norm", "batch-norm-eval", "layer-norm"],
)
def test_a_backward_pass_raises_during_a_sleep_and_is_right_after_it(layer, frozen):
    model = hr.move_(copy.deepcopy(layer)).requires_grad_(not frozen)
    x = torch.randn(2, 4, 3, device=GPU, requires_grad=True)
    loss = model(x).square().sum()
    (expected,) = torch.autograd.grad(loss, x, retain_graph=True)
    sleeper = hr.sleep(model)
    with pytest.raises(RuntimeError, match="asleep"):
        torch.autograd.grad(loss, x, retain_graph=True)
    sleeper.wake()
    assert torch.equal(torch.autograd.grad(loss, x)[0], expected)


def test_a_sleeping_gradient_is_not_added_to():
    model = hr.move_(nn.Embedding(3, 4))
    loss = model(torch.arange(3, device=GPU)).sum()
    loss.backward(retain_graph=True)
    sleeper = hr.sleep(hr.move_(model))
    with pytest.raises(RuntimeError, match="asleep"):
        loss.backward()
    sleeper.wake()
    assert model.weight.grad.eq(1).all()


def test_a_sleeping_optimizer_counts_no_step():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    train(model, optimizer)
    sleeper = hr.sleep(hr.move_(optimizer))
    with pytest.raises(RuntimeError, match="asleep"):
        optimizer.step()
    sleeper.wake()
    assert {int(each["step"]) for each in optimizer.state.values()} == {1}


def test_views_of_one_storage_still_share_it_and_an_outside_view_stays_valid():
    model, flat = nn.Module(), hr.to_device(torch.arange(12.0))
    model.first, model.second = nn.Parameter(flat[:8].view(2, 4).T), nn.Parameter(flat[4:])
    model.register_buffer("view", hr.to_device(torch.arange(5))[1:])
    with pytest.warns(RuntimeWarning, match="48 bytes stay on the GPU"):
        hr.sleep(model).wake()
    flat += 1
    del flat
    sleeper = hr.sleep(model)
    sleeper.wake()
    model.second.detach()[0] = 0
    assert sleeper.freed_bytes == 88
    assert model.first.tolist() == [[1, 0], [2, 6], [3, 7], [4, 8]]
    assert model.view.tolist() == [1, 2, 3, 4]


def test_only_modules_and_optimizers_sleep():
    with pytest.raises(TypeError, match="use park"):
        hr.sleep([torch.ones(1)])
