"""`move_` against `Module.to`."""

import copy

import pytest
import torch
from support import GPU, moved_bytes, on_gpu
from torch import nn

import headrace as hr


def test_move_runs_an_overridden_to_once_and_still_makes_one_copy():
    class Rotary(nn.Linear):
        calls = 0

        def to(self, *args, **kwargs):
            self.calls += 1
            self.table = self.table.to(*args, **kwargs)
            return super().to(*args, **kwargs)

    model, before = Rotary(2, 2), hr.stats().copies
    model.table = torch.ones(2)
    assert hr.move_(model) is model
    assert (model.calls, hr.stats().copies - before) == (1, 1)
    assert on_gpu(model.weight) and "_apply" not in vars(model)
    assert model.table.device.type == GPU


def test_move_returns_what_an_overridden_to_does():
    class Copying(nn.Linear):
        def to(self, *args, **kwargs):
            return nn.Module.to(copy.deepcopy(self), *args, **kwargs)

    model = Copying(2, 2)
    moved = hr.move_(model)
    assert on_gpu(moved.weight) and not on_gpu(model.weight)
    assert "_apply" not in {**vars(model), **vars(moved)}


def test_move_does_not_upload_what_an_overridden_apply_keeps():
    table = type("HostTable", (nn.Embedding,), {"_apply": lambda self, fn: self})(100, 100)
    model, before = nn.Sequential(table, nn.Linear(2, 2)), moved_bytes()
    hr.move_(model)
    assert on_gpu(model[1].weight) and not on_gpu(table.weight)
    assert moved_bytes() - before == 6 * 4


def test_move_tells_lightning_its_device():
    model = pytest.importorskip("lightning").LightningModule()
    model.layer = nn.Linear(2, 2)
    assert hr.move_(model, "cuda:0", dtype=torch.float16).dtype == torch.float16
    assert model.device == model.layer.weight.device and on_gpu(model.layer.weight)


def test_move_casts_floats_only():
    norm = hr.move_(nn.BatchNorm1d(2), dtype=torch.bfloat16)
    assert on_gpu(norm.weight) and norm.weight.dtype == norm.running_var.dtype == torch.bfloat16
    assert norm.num_batches_tracked.dtype == torch.int64


def test_move_separates_two_parameters_on_one_tensor():
    start = torch.zeros(2)
    pair = hr.move_(nn.ParameterList([nn.Parameter(start), nn.Parameter(start)]))
    pair[0].data += 1
    assert pair[1].tolist() == [0, 0]


def test_a_tied_weight_and_its_gradient_move_when_tensors_are_swapped():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    model(torch.ones(4)).sum().backward()
    expected = model[0].weight.grad.tolist()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        hr.move_(model)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert all(on_gpu(each) and on_gpu(each.grad) for each in model.parameters())
    assert model[1].weight.grad.tolist() == expected


@pytest.mark.parametrize("fused", [False, True])
def test_move_takes_an_optimizers_state_down_and_up(fused):
    weight = nn.Parameter(hr.to_device(torch.ones(2)))
    weight.grad, adam = torch.ones_like(weight), torch.optim.Adam([weight], fused=fused)
    adam.step()
    state = adam.state[weight]
    assert hr.move_(adam, "cpu") is adam
    assert not any(map(on_gpu, state.values())) and on_gpu(weight)
    hr.move_(adam).step()
    assert (on_gpu(state["exp_avg"]), on_gpu(state["step"]), state["step"].item()) == (
        True,
        fused,
        2,
    )
