"""`offload`, against the same model on the GPU."""

import contextlib
import copy
import gc
import io
import itertools
import linecache
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sample_model import WIDTH, Model, fetched_bytes
from support import GPU, MIB, on_gpu, pause, python
from test_load import assert_same_tensors
from torch import nn

import headrace as hr


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("start", ["host", "gpu"])
def test_outputs_are_identical_in_any_order_of_layers(models, tokens, start, mode):
    model, twin = models
    with mode():
        hr.offload(hr.move_(model) if start == "gpu" else model)
        for order in (None, None, [3, 3, 0, 11, 3], [], range(11, -1, -1), None):
            pause(seconds=0.005)
            assert torch.equal(model(tokens, order), twin(tokens, order))
            assert fetched_bytes(model) <= 3 * MIB
        x = torch.randn(1, 5, WIDTH, device=GPU)
        assert torch.equal(model.encoder(x), twin.encoder(x))
    assert model.head.weight is model.embedding.weight
    assert next(model.parameters()).device == next(twin.parameters()).device


def test_a_steady_pass_fetches_each_weight_once_and_ahead_of_its_use():
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(24)))
    hr.offload(model, keep_bytes=8 * 4 * WIDTH**2)
    listed = [next(each.parameters()) for each in model]
    assert sum(type(each) is nn.Parameter and on_gpu(each) for each in listed) == 8
    early = []
    for layer in model:
        if offloaded := getattr(next(layer.parameters()), "_offloaded", None):
            layer.register_forward_pre_hook(
                lambda *_, w=offloaded[1]: early.append(bool(w.arrival))
            )
    with torch.no_grad():
        model(torch.ones(WIDTH, device=GPU))
        model(torch.ones(WIDTH, device=GPU))
        early.clear()
        before = hr.stats().direct_bytes
        for _ in range(5):
            model(torch.ones(WIDTH, device=GPU))
    assert early == [True] * 80
    assert (hr.stats().direct_bytes - before) / (4 * WIDTH**2) == pytest.approx(80, abs=2)


def test_what_an_offloaded_weight_cannot_do_is_refused(models):
    model, _ = models
    hr.offload(model)
    listed = next(model.parameters())
    for call, words in [
        (model.half, "keeps its shape"),
        (listed.t_, "layout"),
        (listed.untyped_storage, "no memory"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()
    with pytest.raises(ValueError, match="offloaded already"):
        hr.offload(model)


@pytest.mark.parametrize(
    "convert",
    [
        nn.Module.half,
        lambda model: model.to("meta"),
        lambda model: hr.move_(model, dtype="float16"),
    ],
)
def test_a_refused_conversion_changes_nothing(models, convert):
    model, twin = (nn.Sequential(nn.LayerNorm(WIDTH, device=GPU), each) for each in models)
    handle = hr.offload(model[1])
    with pytest.raises(RuntimeError, match="keeps its shape, type, device and memory format"):
        convert(model)
    handle.remove(0)
    assert_same_tensors(model.state_dict(), twin.state_dict())


def test_a_new_memory_format_is_refused_and_the_present_one_is_not():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(64, 64, 3))
    strides = [each.stride() for each in model.parameters()]
    hr.offload(model)
    with pytest.raises(RuntimeError, match="memory format"):
        model.to(memory_format=torch.channels_last)
    model.to(memory_format=torch.contiguous_format)
    assert [each.stride() for each in model.parameters()] == strides


def test_another_model_converts_as_before_any_offloading(models):
    hr.offload(models[0])
    other = nn.Linear(1, 1)
    other.modules = []
    assert other.half().weight.dtype == torch.float16


def test_copies_and_files_have_the_true_weights(models, tokens, tmp_path):
    model, twin = models
    hr.offload(model)
    expected = twin.state_dict()
    with torch.inference_mode():
        assert_same_tensors(model.state_dict(), expected)
    hr.save(model.state_dict(), tmp_path)
    assert_same_tensors(hr.load(tmp_path), expected)
    torch.save(model.state_dict(), file := io.BytesIO())
    assert_same_tensors(torch.load(io.BytesIO(file.getvalue())), expected)
    assert torch.equal(copy.deepcopy(model)(tokens), twin(tokens))
    hr.save((twin := hr.move_(Model().eval())).state_dict(), tmp_path)
    hr.load(tmp_path, out=model.state_dict())
    assert torch.equal(model(tokens), twin(tokens))


@pytest.mark.parametrize("device", [None, 0])
def test_remove_restores_the_same_parameters_and_frees_the_rest(models, tokens, device):
    model, twin = models
    before = list(model.parameters())
    before[0].note = "kept"
    before[0].register_hook(torch.zeros_like)
    offloaded = hr.offload(model)
    weight = weakref.ref(before[0]._offloaded[1])
    model.layers[2].weight.requires_grad = False
    model.layers[2].weight.note = "added"
    model(tokens)
    assert (model.embedding.weight.note, model.layers[2].weight.note) == ("kept", "added")
    offloaded.remove(device), offloaded.remove()
    gc.collect()
    assert weight() is None
    for found, each in zip(model.parameters(), before, strict=True):
        assert found is each and type(found) is nn.Parameter
        assert on_gpu(found) == (device == 0)
        assert found.requires_grad == (found is not model.layers[2].weight)
    assert vars(before[0]) == {"note": "kept"}
    assert_same_tensors(model.state_dict(), twin.state_dict())
    with torch.enable_grad():
        hr.move_(model)(tokens).sum().backward()
    assert not before[0].grad.any() and before[1].grad.any()


def test_a_state_dict_outlives_the_offloading(models):
    model, twin = models
    offloaded, state = hr.offload(model), model.state_dict()
    offloaded.remove()
    assert_same_tensors(hr.to_host(state, copy=True), twin.state_dict())


def test_autocast_keeps_no_weights_and_shared_memory_stays_shared(models, tokens):
    for each in models:
        hr.move_(each)
        each.layers[1].weight.data = each.layers[2].weight.data.T
    model, twin = models
    hr.offload(model)
    model.layers[2].weight.mul_(2), twin.layers[2].weight.mul_(2)
    with torch.autocast(GPU, torch.bfloat16):
        found = model(tokens)
        assert fetched_bytes(model) <= 3 * MIB
        assert torch.equal(found, twin(tokens))


@torch.no_grad()
def test_a_large_weight_leaves_the_gpu_although_another_is_on_its_way():
    widths = [2**14, *[128] * 9, 2**14]
    model = nn.Sequential(*(nn.Linear(*each) for each in itertools.pairwise(widths)))
    hr.offload(model)
    held = []
    model[3].register_forward_hook(lambda *_: held.append(fetched_bytes(model)))
    model(torch.ones(2**14, device=GPU))
    assert 8 * MIB < held[0] < 9 * MIB


@pytest.mark.parametrize("start", ["cpu", 0])
@torch.inference_mode()
def test_a_model_that_was_built_in_inference_mode_works(tokens, start):
    model = hr.move_(Model().eval(), start)
    expected = hr.move_(copy.deepcopy(model))(tokens)
    handle = hr.offload(model)
    assert torch.equal(model(tokens), expected)
    handle.remove("cpu")
    assert torch.equal(hr.move_(model)(tokens), expected)


def test_a_model_on_meta_starts_from_a_checkpoint(models, tokens, tmp_path):
    hr.save(models[0].state_dict(), tmp_path, max_shard_bytes=MIB)
    with torch.device("meta"):
        model, larger = Model().eval(), Model(13)
    with pytest.raises(ValueError, match="on meta"):
        hr.offload(model)
    with pytest.raises(ValueError, match=r"lacks 'layers\.12\.weight'"):
        hr.offload(larger, checkpoint=tmp_path)
    hr.offload(model, checkpoint=tmp_path)
    assert torch.equal(model(tokens), models[1](tokens))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.int8])
def test_a_checkpoint_is_refused_if_it_has_scales_that_the_model_lacks(dtype, tmp_path):
    weight, layer = (9 * torch.randn(WIDTH, WIDTH)).to(dtype), nn.Linear(WIDTH, WIDTH, bias=False)
    hr.save({"weight": weight, "weight_scale": torch.rand(1)}, tmp_path / "scaled.safetensors")
    with pytest.raises(ValueError, match=r"is quantized.*'weight_scale'"):
        hr.offload(layer, checkpoint=tmp_path / "scaled.safetensors")
    hr.save({"weight": weight}, tmp_path / "plain.safetensors")
    hr.offload(layer, checkpoint=tmp_path / "plain.safetensors")
    assert torch.equal(layer.weight.cpu(), weight.float())


def test_a_checkpoint_must_agree_with_the_models_ties(models, tokens, tmp_path):
    model, twin = models
    state = {name: each.clone() for name, each in model.state_dict().items()}
    hr.save(state, tmp_path / "equal.safetensors")
    state["head.weight"][-1, -1] += 1
    hr.save(state, tmp_path / "different.safetensors")
    with pytest.raises(ValueError, match=r"ties 'embedding\.weight' to 'head\.weight'"):
        hr.offload(model, checkpoint=tmp_path / "different.safetensors")
    hr.offload(model, checkpoint=tmp_path / "equal.safetensors")
    assert torch.equal(model(tokens), twin(tokens))


@pytest.mark.parametrize("keep_bytes", [-1, 0.5, float("nan"), "4GiB"])
def test_keep_bytes_must_be_a_number_of_bytes(keep_bytes):
    with pytest.raises(ValueError, match="use a number of bytes"):
        hr.offload(nn.Linear(2, 2), keep_bytes)


def test_a_failure_leaves_the_model_unchanged(models):
    model, twin = models
    model.register_buffer("late", torch.empty(1, device="meta"), persistent=False)
    with pytest.raises(ValueError, match="late is on meta"):
        hr.offload(model)
    assert all(type(each) is nn.Parameter and not on_gpu(each) for each in model.parameters())
    assert_same_tensors(model.state_dict(), twin.state_dict())


def test_autograd_is_right_for_frozen_weights_and_refuses_others(models):
    model, twin = models
    hr.offload(model)
    x = torch.randn(3, WIDTH, device=GPU, requires_grad=True)
    with torch.enable_grad():
        for weight in (model.layers[0].weight, next(model.layers[1].parameters())):
            with pytest.raises(RuntimeError, match="cannot get a gradient"):
                (x @ weight).sum().backward()
        model.requires_grad_(False), twin.requires_grad_(False)
        found, expected = (
            torch.autograd.grad(nn.Sequential(*each.layers)(x).sum(), x) for each in models
        )
    assert torch.equal(*found, *expected)


def test_threads_and_a_recurrent_layer_get_the_same_outputs(models, tokens):
    model, twin = models
    hr.offload(model)
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(torch.no_grad(model), [tokens] * 6))
    assert all(torch.equal(each, twin(tokens)) for each in outputs)

    recurrent, x = nn.LSTM(WIDTH, WIDTH, 2), torch.randn(5, 1, WIDTH, device=GPU)
    expected = hr.move_(copy.deepcopy(recurrent))(x)[0]
    hr.offload(recurrent)
    assert torch.equal(recurrent(x)[0], expected) and torch.equal(recurrent(x)[0], expected)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_model_is_right(backend):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(12)))
    twin, x = hr.move_(copy.deepcopy(model)), torch.randn(3, WIDTH, device=GPU)
    hr.offload(model)
    compiled = torch.compile(model, backend=backend)
    with torch.no_grad():
        for _ in range(2):
            assert torch.equal(compiled(x), twin(x))
            model[3].weight.mul_(2), twin[3].weight.mul_(2)
    assert fetched_bytes(model) < 2 * MIB


def test_a_placeholders_storage_gives_no_pointer(models):
    model, _ = models
    hr.offload(model)
    storage = torch.Tensor.untyped_storage(model.state_dict()["head.weight"])
    with pytest.raises(RuntimeError, match="no memory of its own"):
        torch.empty(0, device=GPU).set_(storage).sum()


@pytest.mark.parametrize("call", [hr.offload, hr.sleep])
def test_a_model_that_shares_an_offloaded_weight_is_refused_until_remove(models, tokens, call):
    model, twin = models
    handle, draft = hr.offload(model), nn.Embedding(1, 1)
    draft.weight = model.embedding.weight
    with pytest.raises(ValueError, match="weight is offloaded"):
        call(draft)
    assert torch.equal(model(tokens), twin(tokens))
    handle.remove(0)
    hr.offload(draft)
    assert torch.equal(draft(tokens), twin.embedding(tokens))


def test_a_fetched_weight_is_a_plain_parameter(models):
    model, twin = models
    hr.offload(model)
    assert torch.equal(nn.Parameter(model.head.weight), twin.head.weight)


def test_a_model_may_be_offloaded_and_restored_under_autocast(models):
    model, twin = hr.move_(models[0]), models[1]
    x = torch.ones(WIDTH, device=GPU)
    with torch.autocast(x.device.type):
        expected = model.layers[1](x)
        handle = hr.offload(model)
        assert torch.equal(model.layers[1](x), expected)
        handle.remove()
    assert_same_tensors(model.state_dict(), twin.state_dict())


def test_empty_cache_frees_the_weights_that_autograd_held():
    model = Model().requires_grad_(False)
    hr.offload(model)
    x = torch.ones(WIDTH, device=GPU, requires_grad=True)
    nn.Sequential(*model.layers)(x).sum().backward()
    held = model.layers[1].weight
    hr.empty_cache()
    assert fetched_bytes(model) == held.nbytes


def test_ctrl_c_at_any_line_of_a_fetch_leaves_the_model_usable():
    def interrupt(frame, event, _):
        if "/_offload/" not in frame.f_code.co_filename:
            return None
        # Python drops an exception in `__del__`, and handles no signal just before an unlocking.
        is_safe = frame.f_code.co_name != "__del__" and "with " not in source_line(frame)
        if event == "line" and is_safe and next(lines) == stop_at:
            raise KeyboardInterrupt
        return interrupt

    def source_line(frame):
        return linecache.getline(frame.f_code.co_filename, frame.f_lineno)

    twin = hr.move_(nn.Sequential(*(nn.Linear(128, 128) for _ in range(2))).requires_grad_(False))
    x = torch.ones(128, device=GPU)
    for stop_at in itertools.count():
        model, lines = copy.deepcopy(twin), itertools.count()
        hr.offload(model)
        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt)
            model(x)
            sys.settrace(None)
            assert stop_at > 50
            break
        assert torch.equal(model(x), twin(x))
        assert not any(each._offloaded[1].is_held() for each in list(model.parameters())[::2])


def test_the_example_runs():
    ran = python("import runpy; runpy.run_path('../../examples/09_offload.py')")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "freed 8 MiB" in ran.stdout and "same output: True" in ran.stdout
