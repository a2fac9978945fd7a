"""`prefetch` and `map_chunks`."""

import re
import tracemalloc

import numpy as np
import pytest
import torch
from support import EMULATED, MIB, noise, pause, same

import headrace as hr
from headrace._execute.future import dropped_batches


def test_prefetch_runs_one_ahead_if_asked_and_lets_the_iterable_refill_a_buffer():
    frames = [noise(2 * MIB) for _ in range(6)]
    asked = []

    def batches():
        buffer = np.empty(2 * MIB, "u1")
        for n, frame in enumerate(frames):
            asked.append(n)
            buffer[:] = frame
            yield {"n": n, "frame": buffer}

    seen = []
    for n, batch in enumerate(hr.prefetch(batches(), ahead=True)):
        assert (batch["n"], asked[-1]) == (n, min(n + 1, 5))
        seen.append(batch["frame"])
        pause(seconds=0.005)
    same(np.stack(hr.to_host(seen)), np.stack(frames))


@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: np.array([None])])
def test_prefetch_delivers_every_batch_before_an_error(bad):
    batches = iter(hr.prefetch(np.full(3, n) if n < 2 else bad() for n in range(4)))
    assert [hr.to_host(next(batches))[0] for _ in range(2)] == [0, 1]
    with pytest.raises((ZeroDivisionError, TypeError)):
        next(batches)
    assert list(hr.prefetch([])) == []


def test_prefetch_serves_many_epochs_and_has_a_length():
    batches = hr.prefetch([np.full(3, n) for n in range(3)])
    assert len(batches) == 3
    assert [[hr.to_host(each)[0] for each in batches] for _ in range(2)] == [[0, 1, 2]] * 2
    assert hr.prefetch(iter([]))


def test_loops_leave_no_copy_behind():
    for _ in hr.prefetch([noise(MIB)] * 3):
        break
    assert not dropped_batches
    hr.map_chunks(lambda x: x, noise(4 * MIB), chunk_bytes=MIB)
    assert not dropped_batches


def test_prefetch_takes_a_data_loader_with_forked_workers():
    data = torch.utils.data.TensorDataset(torch.randn(50, 300), torch.arange(50))
    hr.to_device(data.tensors)
    loader = torch.utils.data.DataLoader(data, 8, num_workers=2, multiprocessing_context="fork")
    xs, ys = zip(*hr.prefetch(loader, dtype=torch.bfloat16), strict=True)
    assert torch.equal(torch.cat(xs).cpu(), data.tensors[0].bfloat16())
    assert torch.equal(torch.cat(ys).cpu(), data.tensors[1])


@pytest.mark.parametrize("rows", [0, 1, 1001])
@pytest.mark.parametrize("chunk_bytes", [30_000, 10**9])
def test_map_chunks_fills_any_layout(rows, chunk_bytes):
    a, b = noise((rows, 60), ">i4")[::-1, ::2], np.asfortranarray(noise((rows, 30), "i4"))
    around = noise((rows, 32), "i4")
    expected = around.copy()
    expected[:, 1:31] = a + b
    out = around[:, 1:31]
    assert hr.map_chunks(lambda a, b: a + b, (a, b), out=out, chunk_bytes=chunk_bytes) is out
    same(around, expected)


def test_map_chunks_makes_a_nest_of_results():
    x = torch.randint(100, (500, 7))
    found = hr.map_chunks(lambda x: {"sum": x.sum(1), "x": [x, 5, (224, 224)]}, x, chunk_bytes=1000)
    assert torch.equal(found["sum"], x.sum(1))
    assert torch.equal(found["x"][0], x)
    assert found["x"][1:] == [5, (224, 224)]


@pytest.mark.parametrize("library", [np, torch])
def test_map_chunks_takes_results_in_a_reused_host_buffer_behind_slow_work(library):
    buffer, calls = library.zeros(MIB, dtype=library.uint8), []

    def number(chunk):
        calls.append(len(calls) + 1)
        buffer[:] = calls[-1]
        pause(seconds=0.02)
        return buffer

    found = hr.map_chunks(number, np.zeros(4 * MIB, "u1"), chunk_bytes=MIB)
    same(found, np.repeat(np.uint8([1, 2, 3, 4]), MIB))


def test_map_chunks_works_in_place_behind_slow_work_on_one_reused_buffer():
    x = noise((64, MIB // 8), "i4")
    expected = x + 1
    buffer = hr.to_device(torch.empty(4, MIB // 8, dtype=torch.int32))

    def add_one(chunk):
        if not EMULATED:
            pause(seconds=0.002)
        return torch.add(chunk, 1, out=buffer)

    same(hr.map_chunks(add_one, x, out=x, like="torch", chunk_bytes=4 * MIB), expected)


PAD_MODES = {
    "clamp": "edge",
    "zero": "constant",
} | {each: each for each in ("wrap", "symmetric", "reflect")}


@pytest.mark.parametrize("boundary", PAD_MODES)
@pytest.mark.parametrize(("halo", "chunk_rows"), [(1, 1), (2, 1), (2, 5), (3, 40), (25, 4)])
@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_map_chunks_runs_a_stencil_in_place(library, halo, chunk_rows, boundary):
    x = noise((11, 20_000), "i4")
    padded = np.pad(x, [(halo, halo), (0, 0)], PAD_MODES[boundary])
    expected = padded[: -2 * halo] * 3 + padded[2 * halo :]
    hr.map_chunks(
        lambda x: x[: -2 * halo] * 3 + x[2 * halo :],
        library(x),
        out=library(x),
        like="torch",
        chunk_bytes=chunk_rows * 2 * x[0].nbytes,
        halo=halo,
        boundary=boundary,
    )
    same(x, expected)


def test_map_chunks_drops_the_halo_of_a_result_and_refuses_a_bad_one():
    x = torch.arange(9)
    found = hr.map_chunks(lambda x: [x.roll(1), x[2:]], x, chunk_bytes=32, halo=1, boundary="wrap")
    assert found[0].equal(x.roll(1)) and found[1].equal(x.roll(-1))
    for inputs, options, words in [
        (x, {"halo": -1}, "halo is -1"),
        (x, {"halo": 10**12}, "from 0 to"),
        (x, {"halo": (1, 2)}, "one number of rows"),
        (x, {"progress": print}, "True or False"),
        (x, {"boundary": "mirror"}, "one of clamp, zero"),
    ]:
        with pytest.raises(ValueError, match=words):
            hr.map_chunks(None, inputs, **options)


def test_map_chunks_gives_all_chunks_one_layout_and_trims_a_device_array(monkeypatch):
    x, orders = np.asfortranarray(noise((40, 5, 3), "i4")), set()

    def note_order(chunk):
        orders.add(tuple(np.argsort(chunk.strides)))
        return chunk

    monkeypatch.setattr("headrace._functions.map_chunks._default_gpu_library", lambda: None)
    same(hr.map_chunks(note_order, x, halo=np.uint8(2), chunk_bytes=600), x)
    assert len(orders) == 1
    assert hr.map_chunks(note_order, x[:0], halo=2).shape == (0, 5, 3)
    assert hr.map_chunks(lambda x: x + x[3], x[:0], halo=2, like="torch").shape == (0, 5, 3)


def test_a_halo_waits_for_a_download_into_its_input():
    sent, x = noise((8, 1000), "i4"), np.zeros((8, 1000), "i4")
    on_gpu = hr.to_device(sent, like="torch")
    pause(seconds=0.05)
    download = hr.to_host_async(on_gpu, out=x)
    same(
        hr.map_chunks(lambda x: x[2:], x, like="torch", halo=1, boundary="wrap"),
        np.roll(sent, -1, 0),
    )
    download.result()


def test_map_chunks_stops_at_an_error_with_the_earlier_chunks_complete(capsys):
    x, out = np.arange(40), np.zeros(40, int)

    def fail_at_20(chunk):
        return chunk * (1 // int(chunk[0] != 20))

    with pytest.raises(ZeroDivisionError):
        hr.map_chunks(fail_at_20, x, out=out, chunk_bytes=160)
    same(out, np.where(x < 20, x, 0))
    assert capsys.readouterr().err == ""


def test_map_chunks_shows_its_progress(capsys):
    hr.map_chunks(lambda x: x, noise(2500), chunk_bytes=100, progress=True)
    assert re.search(r"\r100% \[#{25}\] 2,500 of 2,500 rows, .* s\n$", capsys.readouterr().err)


class Rows(dict):
    def __init__(self, x):
        super().__init__(x=x)
        self.first = int(x[0])


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: [x, int(x[0])], "result[1] is 0 for the first chunk, but 2 from row 2 on"),
        (lambda x: x.half() if x[0] == 0 else x.float(), "result is an array of torch.float16 for"),
        (lambda x: {"x": x} | ({"late": 1} if x[0] else {}), "result['late'] is missing for"),
        (lambda x: [x, x.tolist()], "result[1] has an item for each row"),
        (lambda x: [x, np.array(["cat"] * len(x))], "result[1] has an item for each row"),
        (lambda x: [x, {"top": [int(x.max())]}], "result[1] is {'top': [1]} for the first"),
        (Rows, "result.first is 0 for the first chunk"),
    ],
)
def test_map_chunks_refuses_results_that_the_first_would_stand_in_for(fn, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        hr.map_chunks(fn, torch.arange(6), chunk_bytes=16)


def test_map_chunks_fills_a_tensordict_but_makes_none():
    tensordict = pytest.importorskip("tensordict")

    def wrap(x):
        return tensordict.TensorDict(x=x, batch_size=[len(x)])

    x = torch.arange(5)
    assert hr.map_chunks(wrap, x, out=wrap(x * 0), chunk_bytes=32)["x"].equal(x)
    with pytest.raises(TypeError, match="result is a TensorDict"):
        hr.map_chunks(wrap, x, chunk_bytes=32)


def test_map_chunks_casts_each_result_to_the_type_of_out():
    def widening(x):
        return x.half() if x[0] == 0 else x * 1e6

    out = hr.map_chunks(widening, torch.arange(4.0), out=torch.zeros(4), chunk_bytes=16)
    assert out.tolist() == [0, 1, 2e6, 3e6]


@pytest.fixture
def dataset(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "table.h5", "w") as file:
        yield lambda rows: file.create_dataset("table", (rows, 1024), ">f4", chunks=(4, 1024))


def test_map_chunks_reads_a_file_a_chunk_at_a_time(dataset):
    table = dataset(4096)
    table[:, 0] = np.arange(4096)
    hr.map_chunks(lambda x: x[:, 0], table[:1], like="torch")  # This imports all that is needed.
    tracemalloc.start()
    found = hr.map_chunks(lambda x: x[:, 0], table, like="torch", chunk_bytes=MIB)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tolist() == list(range(4096))
    assert peak < table.nbytes / 2
    found = hr.map_chunks(lambda x: x[:-4, 0], table, like="torch", halo=2, boundary="symmetric")
    assert found.tolist() == [1, 0, *range(4094)]


def test_take_reads_only_the_chosen_rows_of_a_file(dataset):
    table = dataset(10**9)
    table[5], table[-1] = 5, 9
    found = hr.to_host(hr.take(table, [[-1, 5], [5, 0]], dtype="f8"))
    same(found, np.float64([[9, 5], [5, 0]])[..., None].repeat(1024, 2))
    assert hr.take(table, []).shape == (0, 1024)


X = np.zeros(8)


@pytest.mark.parametrize(
    ("fn", "inputs", "out", "words"),
    [
        (None, (X, X[1:]), None, "inputs[1] has shape (7,), and must have 8 rows"),
        (None, X, np.zeros(9), "out has shape (9,), and must have 8 rows"),
        (None, X[1:], X[:-1], "out overlaps other rows of inputs"),
        (None, X, np.broadcast_to(X, 8), "out is read-only"),
        (None, (), None, "inputs must be an array"),
        (lambda x: x[1:], X, None, "result has shape (7,), and must have 8 rows"),
        (lambda x: None, X, None, "fn returned a NoneType"),
    ],
)
def test_map_chunks_names_what_is_wrong(fn, inputs, out, words):
    with pytest.raises((TypeError, ValueError), match=re.escape(words)):
        hr.map_chunks(fn, inputs, out=out)


def test_map_chunks_names_both_lengths_that_a_result_with_a_halo_may_have():
    with pytest.raises(ValueError, match=r"\(10,\), and must have 8 rows, or 12 with the halo"):
        hr.map_chunks(lambda x: x[1:-1], X, halo=2)
