"""Assigning an offloaded weight's `.data`: aliases, backups and ties."""

import weakref

import pytest
import torch
from sample_model import (
    WIDTH,
    Model,
    assign_data,
    assign_parameter,
    fetched_bytes,
    fetched_weight,
    listed_weight,
    run_all_layers,
)
from support import GPU, MIB
from test_load import assert_same_tensors
from torch import nn
from torch._subclasses import FakeTensorMode

import headrace as hr


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("passes", [0, 2])
@pytest.mark.parametrize("assigned", [listed_weight, fetched_weight])
@pytest.mark.parametrize(
    "alias",
    [
        lambda model: listed_weight(model, 1).data,
        lambda model: fetched_weight(model, 1).data,
        lambda model: model.state_dict()["layers.1.weight"],
        lambda model: nn.Parameter(listed_weight(model, 1).data, requires_grad=False),
        lambda model: nn.Parameter(listed_weight(model, 1), requires_grad=False),
    ],
)
def test_an_alias_keeps_its_values_when_data_is_assigned(
    models, tokens, alias, assigned, passes, mode
):
    def swap_in_and_out(model):
        backups, outputs = [], []
        for value in (0.01, 0.02):
            backups.append(alias(model))
            assigned(model, 1).data = torch.full((WIDTH, WIDTH), value, device=GPU)
            outputs += [model(tokens) for _ in range(passes)]
        backups[1].add_(listed_weight(model, 2))
        outputs += [each.clone() for each in backups]
        listed_weight(model, 1).data = backups[0]
        return [*outputs, model(tokens), model(tokens)]

    hr.offload(models[0])
    with mode():
        found, expected = map(swap_in_and_out, models)
    assert all(map(torch.equal, found, expected))


def test_weights_that_are_swapped_in_and_out_do_not_stay_on_the_gpu(models, tokens):
    model, twin = models
    hr.offload(model)
    backups = [each.data for each in model.parameters()]
    for each in model.parameters():
        each.data = each.data * 2
    assert not torch.equal(model(tokens), twin(tokens))
    for each, backup in zip(model.parameters(), backups, strict=True):
        each.data = backup
    assert torch.equal(model(tokens), twin(tokens))
    assert fetched_bytes(model) <= 3 * MIB


def test_two_models_that_swap_their_weights_stay_offloaded(models, tokens):
    others = Model().eval(), Model().eval()
    others[1].load_state_dict(others[0].state_dict())
    hr.move_(others[1])
    hr.offload(models[0]), hr.offload(others[0])
    for first, second in zip(models, others, strict=True):
        for p, q in zip(first.parameters(), second.parameters(), strict=True):
            p.data, q.data = q.data, p.data
    for model, twin in (models, others):
        assert torch.equal(model(tokens), twin(tokens))
        hr.empty_cache()
        assert fetched_bytes(model) == 0


def test_the_old_values_leave_the_gpu_while_the_new_ones_are_held(models):
    model, _ = models
    hr.offload(model)
    old = weakref.ref(model.layers[1].weight.untyped_storage())
    backup, held = listed_weight(model, 1).data, torch.eye(WIDTH, device=GPU)
    listed_weight(model, 1).data = held
    hr.empty_cache()
    assert old() is None
    assert torch.equal(backup, models[1].layers[1].weight)


def test_an_alias_of_memory_from_another_library_keeps_its_values(models):
    model, _ = models
    hr.offload(model)
    listed, eye = listed_weight(model, 1), torch.eye(WIDTH, device=GPU)
    listed.data = torch.from_dlpack(eye.clone())
    backup, listed.data = listed.data, eye * 2
    run_all_layers(model)
    assert torch.equal(backup, eye) and torch.equal(listed, eye * 2)


def test_a_backup_restores_the_type_too(models):
    model, twin = models
    hr.offload(model)
    backup = listed_weight(model, 1).data
    model.layers[1].weight.data = model.layers[1].weight.data.half()
    listed_weight(model, 1).data = backup
    assert_same_tensors(model.state_dict(), twin.state_dict())


def test_assigning_the_data_of_an_alias_changes_only_the_alias(models, tokens):
    model, twin = models
    hr.offload(model)
    alias = model.state_dict()["layers.1.weight"]
    alias.data = torch.eye(WIDTH, device=GPU)
    assert alias.mul_(2).sum() == 2 * WIDTH
    assert torch.equal(model(tokens), twin(tokens))


@pytest.mark.parametrize(
    "change", [torch.t, torch.Tensor.half, torch.Tensor.cpu, lambda values: values[:7]]
)
def test_a_listed_parameter_has_the_layout_that_was_assigned(models, change):
    def assign_and_undo(model):
        values = model.layers[1].weight.clone()
        for each in (change(values), values):
            model.layers[1].weight.data = each
            listed = listed_weight(model, 1)
            yield listed.shape, listed.stride(), listed.dtype, listed.device

    hr.offload(models[0])
    assert list(assign_and_undo(models[0])) == list(assign_and_undo(models[1]))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_placeholder_is_refused_as_the_data_of_an_ordinary_tensor(models, tokens, mode):
    model, twin = models
    hr.offload(model)
    for each in models:
        with mode(), pytest.raises(RuntimeError, match="assign its clone"):
            each.layers[2].weight.data = model.state_dict()["layers.1.weight"]
    assert torch.equal(model(tokens), twin(tokens))


@pytest.mark.parametrize("untie", [assign_data, assign_parameter])
def test_weights_that_are_no_longer_tied_leave_the_gpu(models, untie):
    model, _ = models
    hr.offload(model)
    listed_weight(model, 1).data = listed_weight(model, 2).data
    backup, shared = (
        listed_weight(model, 2).data,
        weakref.ref(model.layers[2].weight.untyped_storage()),
    )
    listed_weight(model, 2).data = torch.eye(WIDTH, device=GPU)
    untie(model)
    hr.empty_cache()
    assert shared() is None
    assert torch.equal(backup, models[1].layers[2].weight)


def test_other_subclasses_are_assigned_as_before_any_offloading(models):
    hr.offload(models[0])
    with FakeTensorMode():
        tensor = torch.empty(2)
        tensor.data = torch.empty(3)
    assert tensor.shape == (3,)


def test_a_weight_of_a_new_type_takes_a_gradient_of_that_type(models):
    model, _ = models
    hr.offload(model)
    weight = model.layers[1].weight
    weight.data = weight.data.double()
    weight.grad = torch.ones_like(weight)
    assert listed_weight(model, 1).grad is weight.grad


def test_the_state_dict_has_a_weights_new_shape_and_type(models):
    model, _ = models
    hr.offload(model)
    values = torch.rand(3, 5, dtype=torch.float64, device=GPU)
    model.layers[1].weight.data = values.clone()
    run_all_layers(model)
    assert_same_tensors({"x": model.state_dict()["layers.1.weight"]}, {"x": values})


@pytest.mark.parametrize(
    "view", [lambda w: w[:100], lambda w: w[100:], lambda w: w.T, lambda w: w.view(torch.int32)]
)
def test_a_weight_may_become_a_view_of_itself(models, view):
    model, twin = (each.requires_grad_(False) for each in models)
    handle = hr.offload(model)
    for each in models:
        each.layers[1].weight.data = view(each.layers[1].weight.data)
    run_all_layers(model)
    assert torch.equal(model.layers[1].weight, twin.layers[1].weight)
    handle.remove(0)
    assert torch.equal(model.layers[1].weight, twin.layers[1].weight)
