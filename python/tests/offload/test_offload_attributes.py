"""An offloaded weight's flags, attributes and gradient."""

import pytest
import torch
from sample_model import run_all_layers
from support import on_gpu

import headrace as hr


def test_remove_takes_the_gradients_along(models):
    model, _ = models
    handle = hr.offload(model)
    for each in model.parameters():
        each.grad = hr.to_device(torch.ones(each.shape))
    handle.remove()
    assert all(each.grad.eq(1).all() and not on_gpu(each.grad) for each in model.parameters())


def test_a_weight_and_its_listed_parameter_share_their_flags_at_once(models):
    model, _ = models
    hr.offload(model)
    layer = model.layers[2]
    held = layer.weight
    held.requires_grad, held.no_decay = False, True
    listed = dict(layer.named_parameters())["weight"]
    assert (listed.requires_grad, listed.no_decay) == (False, True)

    listed.requires_grad, listed.group = True, 3
    del listed.no_decay
    assert layer.weight is held
    assert held.requires_grad and vars(held) == {"group": 3}

    layer.weight.requires_grad = False
    model.requires_grad_(True)
    assert layer.weight.requires_grad and listed.requires_grad


def test_each_side_keeps_its_changes_to_a_weights_attributes(models):
    model, _ = models
    handle = hr.offload(model)
    listed = next(model.layers[1].parameters())
    listed.changed = listed.deleted = 1
    model.layers[1].weight.added = listed.changed = 2
    del model.layers[1].weight.deleted
    run_all_layers(model)
    assert vars(model.layers[1].weight) == {"changed": 2, "added": 2}
    model.layers[1].weight.added = 3
    handle.remove()
    assert vars(listed) == {"changed": 2, "added": 3}


@pytest.mark.parametrize("leaves_gpu", [False, True])
def test_gradient_hooks_on_a_modules_weight_run_after_remove(models, leaves_gpu):
    def register(layer, seen):
        layer.weight.register_hook(lambda grad: grad * 2)
        layer.weight.register_hook(lambda grad: grad + 1)
        layer.weight.register_post_accumulate_grad_hook(lambda each: seen.append(each.grad.clone()))
        return layer.weight.register_hook(torch.zeros_like)

    handle, seen = hr.offload(models[0]), []
    with torch.enable_grad():
        unwanted = [register(each.layers[1], seen) for each in models]
        if leaves_gpu:
            hr.empty_cache()
        handle.remove(0)
        for model, hook in zip(models, unwanted, strict=True):
            hook.remove()
            model.layers[1].weight.sum().backward()
    assert len(seen) == 2 and all(each.eq(3).all() for each in seen)
