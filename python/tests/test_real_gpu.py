"""The frameworks' streams and allocators, which the emulated device cannot stand in for."""

import copy

import ml_dtypes
import numpy as np
import pytest
import torch
from support import MIB, noise, pause, real_gpu, same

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


def test_a_graph_capture_is_refused_and_stays_valid():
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
    sent += [noise(70, ml_dtypes.bfloat16), noise(70, ml_dtypes.float8_e4m3fn), noise(5, "i8")]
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
