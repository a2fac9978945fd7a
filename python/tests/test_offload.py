"""`offload`, against the same model on the GPU."""

import contextlib
import copy
import ctypes
import gc
import io
import itertools
import linecache
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from support import EMULATED, GPU, MIB, on_gpu, pause, python, real_gpu, side_stream
from test_load import assert_same_tensors
from torch import nn
from torch.nn.utils import prune

import headrace as hr
from headrace._offload.schedule import Schedule

WIDTH = 256


class Model(nn.Module):
    """Has tied weights, and a parent that reads its children's."""

    def __init__(self, layers=12):
        super().__init__()
        self.embedding = nn.Embedding(1100, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(layers))
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 4, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, 1100, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.rand(WIDTH))

    def forward(self, tokens, order=None):
        x = self.embedding(tokens) * self.scale
        for n in range(len(self.layers)) if order is None else order:
            x = x + self.layers[n](x).tanh()
        return self.head(self.encoder(x @ self.layers[0].weight))


@pytest.fixture
def tokens():
    return torch.randint(1100, (2, 9), device=GPU)


@pytest.fixture
def models():
    """A model on the host, and its twin on the GPU."""
    model = Model().eval()
    with torch.no_grad():
        yield model, hr.move_(copy.deepcopy(model))


def fetched_bytes(model):
    weights = {each._offloaded[1] for each in model.parameters() if hasattr(each, "_offloaded")}
    return sum(each.parked.nbytes for each in weights if each.arrival is not None)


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
        *(change_through_another_tensor, take_a_fused_step),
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


@pytest.mark.parametrize("device", [None, 0])
def test_a_weight_that_is_held_across_remove_still_belongs_to_the_model(models, device):
    model, twin = models
    offloaded, held = hr.offload(model), model.layers[1].weight
    offloaded.remove(device)
    held.mul_(2), model.layers[1].weight.mul_(4)
    for found in (held, model.layers[1].weight):
        assert torch.equal(found.cpu(), twin.layers[1].weight.cpu() * 8)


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
        model(tokens + 0)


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


def run_all_layers(model):
    for layer in model.layers:
        assert layer.weight.numel()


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


def test_a_tensor_that_took_a_placeholders_storage_raises(models):
    model, twin = models
    hr.offload(model)
    twin.head.weight.data = model.state_dict()["head.weight"]
    with pytest.raises(RuntimeError, match="no memory of its own"):
        torch.equal(twin.head.weight, model.head.weight)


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


def test_the_example_runs():
    ran = python("import runpy; runpy.run_path('../../examples/09_offload.py')")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "freed 8 MiB" in ran.stdout and "same output: True" in ran.stdout
