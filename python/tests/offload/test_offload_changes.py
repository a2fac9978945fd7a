"""A change to the values of an offloaded weight is kept."""

import ctypes

import pytest
import torch
from sample_model import (
    WIDTH,
    assign_data,
    assign_parameter,
    fetched_weight,
    listed_weight,
    run_all_layers,
)
from support import GPU, python
from test_load import assert_same_tensors
from torch import nn
from torch.nn.utils import prune

import headrace as hr


def tie(model):
    model.layers[1].weight = model.layers[2].weight


def change_much_later(model):
    row = model.layers[1].weight.data[3]
    model(torch.zeros(1, 1, dtype=torch.long, device=GPU))
    row.fill_(2)


def change_under_inference_mode(model):
    with torch.inference_mode():
        model.layers[1].weight[0].zero_()


def change_through_another_tensor(model):
    alias = torch.empty(0, device=GPU)
    alias.data = model.layers[1].weight[3]
    torch._foreach_zero_([alias])


def take_a_fused_step(model):
    weight = model.layers[1].weight
    options = {"weight_decay": 0, "momentum": 0, "lr": 0.5, "dampening": 0}
    flags = dict.fromkeys(["nesterov", "maximize", "is_first_step"], False)
    torch._fused_sgd_([weight], [torch.ones_like(weight)], [], **options, **flags)


def swap_listed_data(model):
    first, second = listed_weight(model, 1), listed_weight(model, 2)
    first.data, second.data = second.data, first.data


def assign_own_state(model):
    model.load_state_dict(model.state_dict(), assign=True)
    assign_data(model)
    listed_weight(model, 2).data = torch.eye(WIDTH, device=GPU)


def change_a_vector_of_parameters(model):
    vector = nn.utils.parameters_to_vector(model.layers.parameters())
    nn.utils.vector_to_parameters(vector, model.layers.parameters())
    run_all_layers(model)
    vector.mul_(2)


def assign_other_strides(model):
    values = torch.eye(WIDTH, device=GPU)
    listed_weight(model, 1).data = values.T
    assert listed_weight(model, 1).stride() == fetched_weight(model, 1).stride() == (1, WIDTH)
    run_all_layers(model)
    values[3].fill_(2)


def tie_listed_data(model):
    listed_weight(model, 1).data = listed_weight(model, 2).data
    run_all_layers(model)
    listed_weight(model, 2).mul_(2)
    run_all_layers(model)
    listed_weight(model, 1).add_(1)


def change_a_restored_backup(model):
    backup = listed_weight(model, 1).data
    assign_data(model)
    listed_weight(model, 1).data = backup
    run_all_layers(model)
    backup.mul_(2)


def assign_under_inference_mode(model):
    with torch.inference_mode():
        listed_weight(model, 1).data = listed_weight(model, 1) * 2


def restore_a_backup_that_overlaps_itself(model):
    listed_weight(model, 1).data = torch.ones(WIDTH, device=GPU).expand(WIDTH, WIDTH)
    backup = listed_weight(model, 1).data
    assign_data(model)
    hr.empty_cache()
    listed_weight(model, 1).data = backup.clone()


def step_with_an_assigned_gradient(model):
    model.layers[1].weight.grad = torch.ones(WIDTH, WIDTH, device=GPU)
    run_all_layers(model)
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    assert model.layers[1].weight.grad.eq(1).all()
    model.zero_grad()
    assert model.layers[1].weight.grad is None


def make_a_backup_a_parameter(model):
    backup = nn.Parameter(listed_weight(model, 1).data)
    assign_data(model)
    model.layers[1].weight = backup
    listed_weight(model, 1).mul_(2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.layers[1].weight.mul_(2),
        lambda model: model.layers[1].weight.data.mul_(2),
        lambda model: model.layers[1].weight.detach()[5].zero_(),
        lambda model: nn.init.eye_(model.layers[1].weight),
        lambda model: [each.data.mul_(2) for each in model.parameters()],
        lambda model: [each.view(-1)[::2].zero_() for each in model.parameters()],
        lambda model: torch._foreach_mul_(list(model.parameters()), 2),
        lambda model: model.state_dict()["head.weight"].mul_(2),
        lambda model: model.load_state_dict({k: x / 2 for k, x in model.state_dict().items()}),
        lambda model: torch._foreach_mul_([each.weight for each in model.layers], 2),
        lambda model: torch._foreach_mul_([each.weight.data for each in model.layers], 2),
        lambda model: torch._foreach_mul_([each.view(-1) for each in model.parameters()], 2),
        lambda model: torch._foreach_mul_([each.weight[3].data for each in model.layers], 2),
        lambda model: model.to(GPU),
        lambda model: model.layers[1].weight[3].data.zero_(),
        lambda model: model.layers[1].weight.unsafe_chunk(2)[0].zero_(),
        lambda model: model.layers[1].weight.untyped_storage().fill_(0),
        lambda model: torch.from_dlpack(model.layers[1].weight.detach()).zero_(),
        lambda model: prune.remove(prune.l1_unstructured(model.layers[1], "weight", 0.5), "weight"),
        *(assign_data, assign_parameter, tie, change_much_later, change_under_inference_mode),
        *(change_through_another_tensor, take_a_fused_step, assign_other_strides),
        *(tie_listed_data, change_a_restored_backup, make_a_backup_a_parameter),
        *(assign_under_inference_mode, restore_a_backup_that_overlaps_itself),
        step_with_an_assigned_gradient,
        *(swap_listed_data, assign_own_state, change_a_vector_of_parameters),
    ],
)
def test_a_change_to_a_weight_is_kept(models, tokens, change):
    model, twin = models
    offloaded = hr.offload(model)
    change(model), change(twin)
    for _ in range(2):
        assert torch.equal(model(tokens), twin(tokens))
    offloaded.remove()
    assert_same_tensors(model.state_dict(), twin.state_dict())


def test_a_layer_that_left_the_model_keeps_its_changes_after_remove(models):
    model, _ = models
    handle, layer = hr.offload(model), model.layers.pop(-1)
    handle.remove()
    layer.weight.fill_(7)
    hr.empty_cache()
    assert layer.weight.eq(7).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.mul_(2),
        lambda w: w.detach().mul_(2),
        lambda w: torch.mul(w, 2, out=w),
        lambda w: torch._foreach_mul_([w], 2),
    ],
)
def test_autograd_notices_a_change_to_a_listed_parameter(models, change):
    model = models[0].requires_grad_(False)
    hr.offload(model)
    with torch.enable_grad():
        loss = model.layers[1](torch.rand(2, WIDTH, device=GPU, requires_grad=True)).sum()
    change(listed_weight(model, 1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_write_through_a_pointer_for_reading_is_kept(models, tokens):
    """The host's kernel is replaced by one that takes its pointers as the CUDA kernel does."""

    def zero(tensors):
        for each in tensors:
            address = torch._C._data_address(each) + each.storage_offset() * each.itemsize
            ctypes.memset(address, 0, each.nbytes)

    model, twin = models
    hr.offload(model)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_foreach_zero_", zero, "CPU")
        for each in models:
            torch._foreach_zero_([each.layers[1].weight[3].data])
    for _ in range(2):
        assert torch.equal(model(tokens), twin(tokens))


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_another_model_trains_as_it_did_before_any_offloading(options):
    script = f"""
        import torch, headrace as hr
        def train():
            torch.manual_seed(0)
            model = torch.nn.Linear(8, 8, device={GPU!r})
            optimizer = torch.optim.AdamW(model.parameters(), **{options})
            for _ in range(3):
                model(torch.rand(8, device={GPU!r})).sum().backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=True)
                optimizer.step()
            sparse = torch.eye(3).to_sparse()
            torch._foreach_mul_([sparse], 2)
            return model.weight, sparse.to_dense()
        before = train()
        offloaded = torch.nn.Linear(256, 256)
        hr.offload(offloaded)
        offloaded.weight
        assert all(map(torch.equal, train(), before))
    """
    done = python(script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("device", [None, 0])
def test_a_weight_that_is_held_across_remove_still_belongs_to_the_model(models, device):
    model, twin = models
    offloaded, held = hr.offload(model), model.layers[1].weight
    offloaded.remove(device)
    held.mul_(2), model.layers[1].weight.mul_(4)
    for found in (held, model.layers[1].weight):
        assert torch.equal(found.cpu(), twin.layers[1].weight.cpu() * 8)


def test_a_weight_lasts_while_its_storage_is_held(models):
    model, _ = models
    hr.offload(model)
    storage = model.layers[1].weight.untyped_storage()
    run_all_layers(model)
    storage.fill_(0)
    del storage
    run_all_layers(model)
    assert not model.layers[1].weight.any()


def test_a_change_that_cannot_be_parked_stays_on_the_gpu(models, tokens, monkeypatch):
    def refuse(*_):
        raise MemoryError

    model, twin = models
    handle = hr.offload(model)
    monkeypatch.setattr("headrace._offload.weights.ParkedTensors", refuse)
    for each in models:
        each.layers[1].weight.mul_(2)
    assert torch.equal(model(tokens), twin(tokens))
    handle.remove(0)
    assert_same_tensors(model.state_dict(), twin.state_dict())
