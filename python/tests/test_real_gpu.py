"""The frameworks' streams and allocators, which the emulated device cannot stand in for."""

import copy
import os

import ml_dtypes
import numpy as np
import pytest
import torch
from support import MIB, noise, pause, python, real_gpu, same

import headrace as hr

pytestmark = real_gpu
SIZES = [1, 1000, 70_000, 3 * MIB + 1, 40 * MIB]


def slow(seconds=0.03):
    torch.cuda._sleep(int(seconds * 2e9))


def tensors(sizes=SIZES):
    return [torch.from_numpy(noise(size)) for size in sizes]


def all_equal(found, expected):
    assert all(
        torch.equal(one.cpu(), other.cpu()) for one, other in zip(found, expected, strict=True)
    )


def waited(function):
    return lambda *arguments, **options: function(*arguments, **options).result()


ways = pytest.mark.parametrize(
    ("up", "down"),
    [(hr.to_device, hr.to_host), (waited(hr.to_device_async), waited(hr.to_host_async))],
)


@ways
@pytest.mark.parametrize("sizes", [SIZES[:1], SIZES[:2], SIZES[3:4], SIZES])
def test_work_is_ordered_on_the_current_side_stream(up, down, sizes):
    sent = tensors(sizes)
    with torch.cuda.stream(torch.cuda.Stream()):
        earlier = [each.cuda() for each in sent]
        (~earlier[0]).zero_()
        slow()
        for each in earlier:
            each.zero_()
        del earlier, each  # The results get their memory, which is still to be written.
        there = up(sent)
        slow()
        inverted = [~each for each in there]
        back = down(inverted)
        all_equal(there, [each.to("cuda") for each in sent])
        all_equal(back, [each.cpu() for each in inverted])
    all_equal(back, [~each for each in sent])
    assert not any(each.is_pinned() for each in back)


@ways
def test_a_chosen_stream_needs_no_record_stream(up, down):
    side = torch.cuda.Stream()
    sent, copies = [tensors(SIZES[1:4]) for _ in range(6)], []
    for batch in sent:
        there = up(batch, stream=side)
        slow(0.01)
        copies.append([each.clone() for each in there])
        del there
    for batch, found in zip(sent, down(copies, stream=side), strict=True):
        all_equal(found, batch)


def test_an_upload_on_a_chosen_stream_overlaps_the_current_one():
    side, sent = torch.cuda.Stream(), tensors()
    hr.to_device(sent, stream=side)
    torch.cuda.synchronize()
    slow(1)
    there = hr.to_device_async(sent, stream=side).result()
    assert not torch.cuda.current_stream().query()
    all_equal(there, sent)


@pytest.mark.parametrize("like", ["torch", "cupy", None])
def test_prefetched_batches_outlive_the_kernels_that_read_them(like):
    sent, copies = [noise(3 * MIB) for _ in range(8)], []
    for batch in hr.prefetch(sent, like=like):
        slow(0.01)
        copies.append(torch.from_dlpack(batch).clone())
    same(torch.stack(copies).cpu().numpy(), np.stack(sent))


def test_a_future_survives_its_tensors_being_given_other_memory():
    (sent,) = tensors([40 * MIB])
    there, side = sent.cuda(), torch.cuda.Stream()
    pause(side.cuda_stream, 0.1)
    future = hr.to_host_async(there, stream=side)
    there.data = torch.zeros(1, dtype=torch.uint8, device="cuda")
    torch.zeros_like(sent, device="cuda")
    all_equal([future.result()], [sent])


def test_results_come_from_pytorchs_allocator():
    before = torch.cuda.memory_allocated()
    there = hr.to_device(torch.randn(2, 4, 8, 8).to(memory_format=torch.channels_last))
    assert torch.cuda.memory_allocated() - before == there.nbytes
    assert there.is_contiguous(memory_format=torch.channels_last)
    assert there.resize_(4096).numel() == 4096
    with pytest.raises(torch.OutOfMemoryError):
        hr.to_device(torch.ones(1).expand(2**40))


def test_a_staged_copy_is_refused_in_a_graph_capture_which_stays_valid():
    there, graph = torch.zeros(MIB, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        there += 1
        for call in (hr.to_host, hr.to_host_async):
            with pytest.raises(hr.Error, match="capturing"):
                call(there)
    graph.replay()
    assert hr.to_host(there).eq(1).all()


@pytest.mark.parametrize("name", ["bert", "resnet50"])
def test_a_moved_model_gives_the_same_outputs(name):
    if name == "bert":
        transformers = pytest.importorskip("transformers")
        model = transformers.BertForMaskedLM(transformers.BertConfig())
        x = torch.randint(30_000, (2, 64))
    else:
        model = pytest.importorskip("torchvision").models.resnet50()
        model, x = model.to(memory_format=torch.channels_last), torch.randn(2, 3, 224, 224)
    original = copy.deepcopy(model.eval())
    reference = copy.deepcopy(model).cuda()
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        expected = reference(x.cuda())
        slow()
        found = hr.to_host(hr.move_(model, "cuda")(hr.to_device(x)))
        assert type(found) is type(expected)
        assert torch.equal(found[0], expected[0].cpu())
        slow()
        hr.move_(model, "cpu")
    for one, other in zip(model.state_dict().values(), original.state_dict().values(), strict=True):
        assert torch.equal(one, other) and one.stride() == other.stride()


@ways
def test_cupy_on_its_current_stream_and_from_its_pool(up, down):
    cupy = pytest.importorskip("cupy")
    sent = [noise((size // 100 + 2, 25), "i4").T for size in SIZES]
    [cupy.asarray(each)[::-1, ::2] + 1 for each in sent]  # Compiles the kernels.
    with cupy.cuda.Stream(non_blocking=True) as stream:
        before = cupy.get_default_memory_pool().used_bytes()
        pause(stream.ptr)
        there = up(sent, like="cupy")
        assert cupy.get_default_memory_pool().used_bytes() - before >= sum(SIZES)
        assert [each.strides for each in there] == [each.strides for each in sent]
        pause(stream.ptr)
        back = down([(each + 1)[::-1, ::2] for each in there])
    for one, found in zip(sent, back, strict=True):
        assert type(found) is np.ndarray
        same(found, (one + 1)[::-1, ::2])


def test_one_nest_waits_for_the_streams_of_two_frameworks():
    cupy = pytest.importorskip("cupy")
    nest = [torch.zeros(MIB, device="cuda"), cupy.zeros(MIB)]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
        for value, (first, second) in enumerate([(0, 0), (0.05, 0), (0, 0.05)]):
            slow(first)
            nest[0].fill_(value)
            pause(stream.ptr, second)
            nest[1].fill(value)
            assert all((each == value).all() for each in hr.to_host(nest))


@ways
def test_jax_arrays_go_up_and_come_down_as_numpy(up, down):
    jax = pytest.importorskip("jax")
    sent = [noise((900, 700), "i4").T, noise((), "f4"), noise((), "f4"), noise(0), noise(9, "?")]
    sent += [noise(70, ml_dtypes.bfloat16), noise(70, ml_dtypes.float8_e4m3fn), np.arange(5)]
    pause()
    there = up(sent, jax.devices()[0], like="jax")
    for one, found, back in zip(sent, there, down(there), strict=True):
        assert isinstance(found, jax.Array) and type(back) is np.ndarray
        expected = np.asarray(jax.device_put(one))
        same(back, expected)
        same(np.asarray(found), expected)
    assert there[1].unsafe_buffer_pointer() != there[2].unsafe_buffer_pointer()

    slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 3000, lambda _, y: y * 3 + 1, x))
    expected = np.asarray(slowly(there[0]))
    same(down(slowly(there[0])), expected)
    with pytest.raises(ValueError, match="out is read-only"):
        up(sent[0], out=there[0])


@pytest.mark.parametrize("consumer", ["torch", "cupy", "jax.dlpack", "numba.cuda"])
def test_a_device_array_is_taken_by_every_framework(consumer):
    module = pytest.importorskip(consumer)
    sent, side = noise((1000, 700), "i4"), torch.cuda.Stream()
    there = hr.to_device(noise(sent.shape, "i4"))
    pause(side.cuda_stream, 0.1)
    hr.to_device_async(sent, out=there, stream=side)
    taken = (getattr(module, "from_dlpack", None) or module.as_cuda_array)(there)
    del there
    same(np.asarray(hr.to_host(taken)), sent)


def test_map_chunks_needs_little_gpu_memory():
    x = torch.from_numpy(noise(512 * MIB))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = hr.map_chunks(torch.bitwise_not, x, chunk_bytes=8 * MIB)
    assert torch.cuda.max_memory_allocated() - before < 80 * MIB
    assert torch.equal(found, ~x)


def test_a_graph_replays_asynchronous_copies_of_pinned_memory():
    sent, back = (torch.zeros(MIB, pin_memory=True) for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hr.to_host_async(hr.to_device_async(sent).result() + 1, out=back)
    for value in (7, 8):
        sent.fill_(value)
        graph.replay()
        torch.cuda.synchronize()
        assert back.eq(value + 1).all()


@pytest.mark.parametrize("free", [list.clear, lambda held: held[0].untyped_storage().resize_(0)])
def test_a_source_that_is_freed_during_a_download_on_a_side_stream_is_not_reused(free):
    side = torch.cuda.Stream()
    torch.full((1,), 8.0, device="cuda")  # Loading this kernel later would hide the race.
    torch.cuda.empty_cache()
    held = [torch.full((MIB,), 7.0, device="cuda")]
    pause(side.cuda_stream, 0.1)
    future = hr.to_host_async(held[0], stream=side)
    free(held)
    held += [torch.full((MIB,), 8.0, device="cuda") for _ in range(8)]
    assert future.result().eq(7).all()


@pytest.mark.parametrize("allocator", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_tensors_outlive_the_foreign_stream_that_moved_them(allocator):
    pytest.importorskip("cupy")
    code = """
        import cupy, torch, headrace as hr
        stream = cupy.cuda.Stream()
        there = hr.to_device(torch.ones(2**20), stream=stream)
        total = hr.to_host_async(there, stream=stream).result().sum().item()
        del stream, there
        torch.cuda.empty_cache()
        print(total == 2**20)
    """
    ran = python(code, env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": allocator})
    assert (ran.returncode, ran.stdout) == (0, "True\n"), ran.stderr


SPELLINGS = {
    "torch.Stream": lambda stream: torch.Stream(
        stream.stream_id, stream.device_index, stream.device_type
    ),
    "ExternalStream": lambda stream: torch.cuda.ExternalStream(stream.cuda_stream),
    "CuPy": lambda stream: pytest.importorskip("cupy").cuda.ExternalStream(stream.cuda_stream),
    "Numba": lambda stream: pytest.importorskip("numba.cuda").external_stream(stream.cuda_stream),
    "cuda.bindings": lambda stream: pytest.importorskip("cuda.bindings.driver").CUstream(
        stream.cuda_stream
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_librarys_stream_is_followed(spelling):
    side, there = torch.cuda.Stream(), torch.zeros(4, device="cuda").fill_(0)
    named = SPELLINGS[spelling](side)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        slow()
        there.fill_(1)
    assert hr.to_host(there, stream=named).tolist() == [1] * 4


def test_a_device_of_cuda_core_names_its_gpu():
    device = pytest.importorskip("cuda.core").Device(0)
    assert hr.to_device(torch.ones(2), device).device == torch.device("cuda:0")


def test_jax_keeps_a_device_array_alive():
    jax = pytest.importorskip("jax")
    ones = jax.numpy.asarray(hr.to_device(np.ones(MIB, "f4")))
    nines = hr.to_device(np.full(MIB, 9, "f4"))
    assert (float(ones.max()), hr.to_host(nines).min()) == (1, 9)


def test_integers_go_to_jax_only_if_they_fit_its_32_bits():
    pytest.importorskip("jax")
    calls = [hr.to_device, lambda x, like: hr.stack([x], like=like)[0]]
    for call in [*calls, lambda x, like: hr.take(x, [0], like=like)]:
        assert call(np.array([7]), like="jax").tolist() == [7]
        with pytest.raises(OverflowError, match="1099511627781, which does not fit the int32"):
            call(np.array([2**40 + 5]), like="jax")
    assert hr.to_device(np.array([2**40 + 5]), like="jax", dtype="int32").tolist() == [5]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float4_e2m1fn])
def test_jax_arrays_of_four_bit_types_move(dtype):
    jax = pytest.importorskip("jax")
    sent = np.array([0, 1, 2, 3, -4]).astype(dtype)
    there = hr.to_device(sent, like="jax")
    assert there.devices() == {jax.devices("cuda")[0]}
    for back in (jax.device_get(there), hr.to_host(there)):
        assert (back.dtype, back.tolist()) == (sent.dtype, sent.tolist())


@ways
@pytest.mark.parametrize("explicit_stream", [False, True])
@pytest.mark.parametrize("out_in", ["cupy", "torch"])
def test_a_strided_cupy_array_stays_on_its_gpu(up, down, explicit_stream, out_in):
    cupy = pytest.importorskip("cupy")
    values = np.random.default_rng(1).random((300, 400), np.float32)
    values[0, 0] = 1e-40  # CuPy's arithmetic would flush this to zero.
    filled, source = cupy.asarray(values), cupy.zeros(values.shape, values.dtype)
    out = cupy.zeros((200, 300), "float32").T
    stream = torch.cuda.Stream() if explicit_stream else None
    for _ in range(2):  # The first round compiles the kernels.
        source.fill(0)
        out.fill(0)
        slow()
        source[...] = filled
        before = hr.stats().copies
        target = out if out_in == "cupy" else torch.from_dlpack(out)
        up(source[::-1, ::2], out=target, stream=stream)
        assert hr.stats().copies == before
        assert np.array_equal(out.get(), values[::-1, ::2])


def test_the_short_path_for_cupy_agrees_with_the_general_one():
    cupy = pytest.importorskip("cupy")

    def outcome(dtype, source, out, **options):
        base = cupy.asarray(np.random.default_rng(1).integers(0, 256, 4096, "u1")).view(dtype)
        try:
            assert hr.to_device(base[source], out=(target := base[out]), **options) is target
        except ValueError as refusal:
            return str(refusal)
        return base.get().tobytes()

    for dtype in ("u1", "f2", "f4", "i8", "c8"):
        for source, out in (
            np.s_[:200:2, 200:300],
            np.s_[199::-2, 200:300],
            np.s_[:200:2, 100:200],  # These overlap.
            np.s_[:200:2, 200:301],
            np.s_[:2:2, 200:300],  # CuPy would broadcast these.
        ):
            assert outcome(dtype, source, out) == outcome(dtype, source, out, device=0)


def test_a_tensor_may_change_once_its_strided_copy_for_cupy_has_returned():
    cupy = pytest.importorskip("cupy")
    for _ in range(2):  # The first round compiles the kernel.
        sent = torch.ones(100, 100, device="cuda")
        torch.cuda.synchronize()
        slow()  # This holds up CuPy's stream, which is the default one.
        with torch.cuda.stream(torch.cuda.Stream()):
            found = hr.to_device(sent[:, ::2], like="cupy")
            sent.zero_()
        assert cupy.asnumpy(found).all()


@pytest.mark.parametrize("entered_by", ["stream", "context"])
def test_copies_in_a_green_context_are_staged_and_the_lanes_outlive_it(entered_by):
    pytest.importorskip("torch.cuda.green_contexts")
    run = python(f"""
        import torch, headrace as hr
        from torch.cuda.green_contexts import GreenContext
        sent = [torch.randn(2**24), *torch.randn(100, 1000)[:, ::2]]
        def round_trip():
            before = hr.stats().staged_bytes
            torch.cuda._sleep(50_000_000)
            back = hr.to_host([each + 1 for each in hr.to_device_async(sent).result()])
            assert all(torch.equal(one, other + 1) for one, other in zip(back, sent))
            assert hr.stats().staged_bytes - before >= 2 * sent[0].nbytes
        torch.zeros(1, device="cuda")
        green = GreenContext.create(num_sms=32, device_id=0)
        if {entered_by!r} == "stream":
            with torch.cuda.stream(green.Stream()):
                round_trip()
        else:
            green.set_context()
            round_trip()
            green.pop_context()
        torch.cuda.synchronize()
        del green
        pinned = hr.stats().pinned_bytes
        round_trip()
        assert hr.stats().pinned_bytes == pinned
    """)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("busy", [False, True])
def test_a_small_prefetched_batch_is_complete_and_does_not_wait_for_the_gpu(busy):
    torch.cuda.synchronize()
    assert hr._core.is_idle(1, 0)
    sent = [torch.from_numpy(noise(100_000)) for _ in range(3)]
    other = torch.cuda.Stream()
    with torch.cuda.stream(other):
        slow()
        list(hr.prefetch([[each] for each in sent]))  # Makes the side stream and its memory pool.
    torch.cuda.synchronize()
    for expected, batch in zip(sent, hr.prefetch([[each] for each in sent]), strict=True):
        assert torch.cuda.current_stream().query() != (busy and expected is not sent[0])
        with torch.cuda.stream(other):
            assert torch.equal(batch[0].cpu(), expected)
        if busy:
            slow(0.5)
