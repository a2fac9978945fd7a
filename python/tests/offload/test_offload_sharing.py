"""Tensors on an offloaded weight's memory: other parameters, views, state dicts and graphs."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sample_model import (
    WIDTH,
    Model,
    assign_data,
    fetched_bytes,
    fetched_weight,
    listed_weight,
    run_all_layers,
)
from support import GPU
from test_load import assert_same_tensors
from torch import nn

import headrace as hr


def test_a_second_parameter_shares_a_weights_memory_until_that_is_assigned(models, tokens):
    def share_and_part(model):
        model.layers[2].weight = nn.Parameter(listed_weight(model, 1).data)
        model.layers[2].weight.mul_(2)
        shared = model(tokens)
        assign_data(model)
        return shared, model(tokens)

    handle = hr.offload(models[0])
    assert all(map(torch.equal, *map(share_and_part, models)))
    handle.remove(0)
    assert_same_tensors(*(each.state_dict() for each in models))


def test_the_parameters_that_replace_a_models_own_are_other_tensors(models, tokens):
    def replace_and_assign(model):
        listed, fetched = listed_weight(model, 1), fetched_weight(model, 2)
        model.load_state_dict(model.state_dict(), assign=True)
        assign_data(model)
        fetched.data = torch.zeros_like(fetched)
        model.embedding.weight.data = model.embedding.weight * 2  # It is no longer tied.
        return model(tokens), listed.clone()

    hr.offload(models[0])
    assert all(map(torch.equal, *map(replace_and_assign, models)))
    hr.empty_cache()
    assert fetched_bytes(models[0]) == 0


def test_a_parameter_that_replaces_a_models_own_has_its_own_flags(models):
    model, _ = models
    hr.offload(model)
    old = listed_weight(model, 1)
    model.layers[1].weight = nn.Parameter(old.data, requires_grad=False)
    assert old.requires_grad and not model.layers[1].weight.requires_grad
    old.data = torch.eye(WIDTH, device=GPU)
    assert old.requires_grad and old.sum() == WIDTH
    assert torch.equal(model.layers[1].weight, models[1].layers[1].weight)


@pytest.mark.parametrize(
    "view", [lambda model: model.state_dict()["layers.1.weight"], lambda m: m.layers[1].weight.T]
)
def test_a_view_from_before_the_offloading_follows_its_weight(models, tokens, view):
    def change_both(model, viewed):
        viewed.mul_(2)
        output = model(tokens)
        listed_weight(model, 1).add_(1)
        run_all_layers(model)
        viewed[3].zero_()
        return output, viewed.clone()

    model, twin = hr.move_(models[0]), models[1]
    views = view(model), view(twin)
    hr.offload(model)
    assert all(map(torch.equal, *map(change_both, models, views)))
    del views
    hr.empty_cache()
    assert fetched_bytes(model) == 0
    assert torch.equal(model(tokens), twin(tokens))


@pytest.mark.parametrize("substitute", [torch.detach, lambda each: each * 2])
def test_functional_call_leaves_the_model_offloaded(models, tokens, substitute):
    def call(model):
        given = {name: substitute(each) for name, each in model.named_parameters()}
        return torch.func.functional_call(model, given, tokens)

    model, twin = models
    hr.offload(model)
    before = [weakref.ref(each) for each in model.parameters()]
    assert torch.equal(call(model), call(twin))
    assert all(old() is new for old, new in zip(before, model.parameters(), strict=True))
    fetched = weakref.ref(model.layers[1].weight.untyped_storage())
    assert torch.equal(model(tokens), twin(tokens))
    hr.empty_cache()
    assert fetched() is None
    assert all(type(each) is not nn.Parameter for each in model.head.parameters())


def test_a_held_weight_is_still_the_models_after_functional_call(models, tokens):
    def call_and_assign(model):
        with torch.enable_grad():
            held = model.layers[1].weight
        torch.func.functional_call(model, model.layers.state_dict(prefix="layers."), tokens)
        assert model.layers[1].weight is held
        held.data = torch.eye(WIDTH, device=GPU)
        held.requires_grad_(False)
        assert not model.layers[1].weight.requires_grad
        del held
        return model(tokens)

    handle = hr.offload(models[0])
    assert torch.equal(*map(call_and_assign, models))
    handle.remove(0)
    with torch.enable_grad():
        models[0].requires_grad_()(tokens).sum().backward()
    assert models[0].layers[1].weight.grad.any()


def test_a_replaced_weight_that_cannot_be_parked_is_freed(models):
    layer = models[0].layers[1]
    hr.offload(models[0])
    held = layer.weight
    held.data = held.data.half()
    old = weakref.ref(held.untyped_storage())
    layer.weight = nn.Parameter(held.float())
    del held
    hr.empty_cache()
    assert old() is None


def test_every_listed_parameter_takes_an_assignment_of_its_data(models, tokens):
    hr.offload(models[0])
    for model in models:
        model.load_state_dict(model.state_dict(), assign=True)  # This parts the tied parameters.
        for each in model.parameters():
            each.data = each.data * 2
    assert torch.equal(*(each(tokens) for each in models))


def test_threads_may_read_a_second_parameter_at_once(models):
    model, twin = models
    hr.offload(model)
    model.load_state_dict(model.state_dict(), assign=True)
    with ThreadPoolExecutor(4) as pool:
        with model.head._parameters.schedule.lock:
            reads = [pool.submit(getattr, model.head, "weight") for _ in range(4)]
            time.sleep(0.1)  # Lets the threads reach the lock.
        assert all(torch.equal(each.result(), twin.head.weight) for each in reads)


def test_a_second_parameter_is_an_ordinary_one_when_it_is_read(models, tokens):
    hr.offload(models[0])
    for each in models:
        each.load_state_dict(each.state_dict(), assign=True)
    with torch.inference_mode():
        head = models[0].head.weight
        assert torch.equal(*(each(tokens) for each in models))
    assert type(head) is nn.Parameter and head.requires_grad and not head.is_inference()
    assert head.data_ptr() == models[0].embedding.weight.data_ptr()


@pytest.mark.parametrize("frozen", [False, True])
def test_the_loss_of_an_earlier_pass_keeps_no_weight_on_the_gpu(tokens, frozen):
    model = hr.move_(Model())
    loss = model(tokens).sum()
    loss.backward()
    model.requires_grad_(not frozen).zero_grad()
    old = weakref.ref(model.layers[1].weight.untyped_storage())
    hr.offload(model)
    assert old() is None


def test_a_backward_pass_from_before_the_offloading_is_refused(tokens):
    model = hr.move_(Model())
    loss = model(tokens).sum()
    hr.offload(model)
    with pytest.raises(RuntimeError, match="cannot get a gradient"):
        loss.backward()


def test_a_backward_pass_from_before_the_offloading_has_its_weights():
    model = hr.move_(nn.BatchNorm1d(2**14))
    x = torch.randn(3, 2**14, device=GPU, requires_grad=True)
    loss = model(x).pow(3).sum()
    (expected,) = torch.autograd.grad(loss, x, retain_graph=True)
    hr.offload(model)
    assert torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], expected)
    with torch.no_grad():
        model.weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_traced_module_still_shares_the_weights():
    model, x = hr.move_(nn.Linear(WIDTH, WIDTH)), torch.ones(2, WIDTH, device=GPU)
    traced = torch.jit.trace(model, x)
    hr.offload(model)
    with torch.no_grad():
        model.weight.mul_(2)
        assert torch.equal(traced(x), model(x))


@pytest.mark.parametrize("device", [0, "cpu"])
def test_a_backward_pass_after_remove_has_the_weight_of_its_forward_pass(device):
    model = Model().requires_grad_(False)
    expected = model.layers[1].weight.to(GPU) * 2
    handle = hr.offload(model)
    x = torch.ones(WIDTH, WIDTH, device=GPU, requires_grad=True)
    loss = (x * listed_weight(model, 1).mul_(2)).sum()
    handle.remove(device)
    hr.empty_cache()
    assert torch.equal(torch.autograd.grad(loss, x)[0], expected)


def test_a_state_dict_is_an_ordinary_one_after_remove(models, tokens):
    model, twin = models
    handle = hr.offload(model)
    states = model.state_dict(), twin.state_dict()
    handle.remove(0)
    assert {type(each) for each in states[0].values()} == {torch.Tensor}
    for each, state in zip(models, states, strict=True):
        each.layers[1].weight.mul_(2)
        state["layers.2.weight"].mul_(3)
    assert_same_tensors(*states)
    assert torch.equal(model(tokens), twin(tokens))


def test_a_state_dict_keeps_its_values_when_the_model_goes_to_the_host(models):
    model, twin = models
    handle = hr.offload(model)
    state = model.state_dict()
    handle.remove()
    for each in model.parameters():
        each.zero_()
    assert_same_tensors(state, twin.state_dict())
    model.load_state_dict(state, assign=True)
    with pytest.raises(ValueError, match="replace the weight with its clone"):
        hr.offload(model)


def test_weights_leave_the_gpu_once_earlier_storage_objects_are_dropped(models):
    model = hr.move_(models[0])
    held = [(each, each.untyped_storage()) for each in model.state_dict().values()]
    hr.offload(model)
    del held
    hr.empty_cache()
    assert fetched_bytes(model) == 0


def test_a_view_follows_a_weight_that_was_made_in_inference_mode():
    with torch.inference_mode():
        layer = hr.move_(nn.Linear(WIDTH, WIDTH))
        view = layer.weight.detach()
        hr.offload(layer)
        view.fill_(3)
    assert layer.weight.eq(3).all()
