"""Changes to an offloaded weight, to its values or its attributes, are kept."""

import ctypes
import weakref

import pytest
import torch
from sample_model import WIDTH, Model, fetched_bytes, run_all_layers
from support import GPU, MIB, on_gpu, python
from test_load import assert_same_tensors
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils import prune

import headrace as hr


def listed_weight(model, layer):
    return next(model.layers[layer].parameters())


def fetched_weight(model, layer):
    return model.layers[layer].weight


def assign_data(model):
    model.layers[1].weight.data = torch.eye(WIDTH, device=GPU)


def assign_parameter(model):
    model.layers[1].weight = nn.Parameter(torch.eye(WIDTH, device=GPU))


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


def test_assigning_the_data_of_an_alias_is_refused(models, tokens):
    model, twin = models
    hr.offload(model)
    with pytest.raises(RuntimeError, match="only a parameter's"):
        model.state_dict()["layers.1.weight"].data = torch.eye(WIDTH, device=GPU)
    assert torch.equal(model(tokens), twin(tokens))


def test_a_second_parameter_on_a_weights_memory_is_refused(models, tokens):
    model, twin = models
    hr.offload(model)
    with pytest.raises(RuntimeError, match="share the parameter itself"):
        model.layers[2].weight = nn.Parameter(listed_weight(model, 1).data)
    assert torch.equal(model(tokens), twin(tokens))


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


def test_a_layer_that_left_the_model_keeps_its_changes_after_remove(models):
    model, _ = models
    handle, layer = hr.offload(model), model.layers.pop(-1)
    handle.remove()
    layer.weight.fill_(7)
    hr.empty_cache()
    assert layer.weight.eq(7).all()


def test_remove_takes_the_gradients_along(models):
    model, _ = models
    handle = hr.offload(model)
    for each in model.parameters():
        each.grad = hr.to_device(torch.ones(each.shape))
    handle.remove()
    assert all(each.grad.eq(1).all() and not on_gpu(each.grad) for each in model.parameters())


def test_other_subclasses_are_assigned_as_before_any_offloading(models):
    hr.offload(models[0])
    with FakeTensorMode():
        tensor = torch.empty(2)
        tensor.data = torch.empty(3)
    assert tensor.shape == (3,)


def test_the_state_dict_has_a_weights_new_shape_and_type(models):
    model, _ = models
    hr.offload(model)
    values = torch.rand(3, 5, dtype=torch.float64, device=GPU)
    model.layers[1].weight.data = values.clone()
    run_all_layers(model)
    assert_same_tensors({"x": model.state_dict()["layers.1.weight"]}, {"x": values})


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


@pytest.mark.parametrize("device", [None, 0])
def test_a_weight_that_is_held_across_remove_still_belongs_to_the_model(models, device):
    model, twin = models
    offloaded, held = hr.offload(model), model.layers[1].weight
    offloaded.remove(device)
    held.mul_(2), model.layers[1].weight.mul_(4)
    for found in (held, model.layers[1].weight):
        assert torch.equal(found.cpu(), twin.layers[1].weight.cpu() * 8)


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


def test_a_weight_lasts_while_its_storage_is_held(models):
    model, _ = models
    hr.offload(model)
    storage = model.layers[1].weight.untyped_storage()
    run_all_layers(model)
    storage.fill_(0)
    del storage
    run_all_layers(model)
    assert not model.layers[1].weight.any()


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
