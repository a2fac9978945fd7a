"""`map_chunks`: applies a GPU function to host arrays that may be larger than GPU memory."""

import collections
import importlib.util
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core, _frameworks
from .._devices import HOST
from .._execute.future import Future
from .._execute.move import Move
from .._frameworks import GpuLike
from .._plan.arrays import Arrays, host_arrays
from .._plan.chunk_results import ResultChecker
from .._plan.halos import Boundary, Padded, checked_halo, without_halo
from .._plan.leaves import is_array, is_stored_array
from .._plan.nest import Nest
from .._plan.outs import check_outs
from .._plan.overlaps import overlaps_between
from .._plan.producers import placeholder_for
from .._streams import side_stream
from .._tracing import refuse_tracing, uncompiled
from .lookahead import Lookahead
from .prefetch import PrefetchedIterator, Uploader
from .progress import ProgressBar


@uncompiled
def map_chunks(
    fn: Callable[..., Any],
    inputs: Any,
    *,
    out: Any = None,
    device: Any = None,
    like: GpuLike = None,
    chunk_bytes: int = 64 * 2**20,
    halo: int = 0,
    boundary: Boundary = "clamp",
    progress: bool = False,
) -> Any:
    """Runs `fn` on the GPU for each chunk of rows, while other chunks upload and download.

    Args:
        fn: Receives the same rows of each input on the GPU, and must work on the current stream. It
            returns an array, or a nest of arrays, with the same number of rows. Any other value in
            the nest must be the same for all chunks.
        inputs: A host array, or a tuple or list of host arrays with the same number of rows.
        out: Host arrays to fill and return, nested like `fn`'s result. They may also be inputs. By
            default they are allocated, as tensors if the first input is a tensor.
        like: The chunks' framework. By default tensors stay tensors. Other arrays become CuPy
            arrays, or `DeviceArray`s if CuPy is not installed.
        chunk_bytes: The size of one chunk of the inputs and `out` together. A chunk has at least
            one row, and at least as many as `halo`.
        halo: `fn` gets so many more rows before and after each chunk. If a result has those rows
            too, they are dropped. They hold the values from before the call, even if `out` is an
            input.
        boundary: What a halo holds beyond the ends of the inputs. "clamp" repeats the row at the
            end, and "zero" gives zeros. "wrap", "symmetric" and "reflect" are as for `numpy.pad`.
        progress: Draws a progress bar on standard error.
    """
    refuse_tracing("map_chunks")
    gpu = _frameworks.resolve_device(device)
    if operator.index(chunk_bytes) < 1:
        raise ValueError(f"chunk_bytes is {chunk_bytes}, and must be positive")
    sources, tables = _inputs(inputs)
    rows = _rows_of(sources, None)
    halo = checked_halo(halo, boundary)
    nest = Nest.of_arrays(out, "out")
    outs = host_arrays(nest.leaves, nest.path, None, written=True)
    _check_chunked_outs(outs, sources, rows)
    memories = sources.memories() + outs.memories()
    chunk_rows = max(1, halo, chunk_bytes * rows // max(1, sum(each.bytes for each in memories)))
    row_ranges = [
        slice(first, min(first + chunk_rows, rows)) for first in range(0, max(rows, 1), chunk_rows)
    ]

    as_tensors = sources.groups[0].framework.name == "PyTorch"
    framework = _frameworks.for_device(
        like or ("torch" if as_tensors else _default_gpu_library()), gpu
    )
    if halo:  # The CPU reads the rows at the ends.
        sources.wait_for_pinned()
        sources.memory.wait_for_writes(list(range(len(tables))))
        tables = [Padded(each, rows, halo, boundary) for each in tables]
    # `fn` may change its chunk. With the device "cpu", that would be the input itself without
    # `copy`.
    slices = ([each[chunk] for each in tables] for chunk in row_ranges)
    uploader = Uploader(gpu, None, framework, copy=True)
    chunks: Iterator[Any] = PrefetchedIterator(slices, uploader, Lookahead(slices))
    if halo:  # A chunk's result may overwrite the next one's halo, so that has to arrive first.
        chunks = (each for each, _ in itertools.pairwise(itertools.chain(chunks, [None])))
    download_stream = None if gpu == HOST else side_stream(gpu, "down")
    downloads: collections.deque[tuple[Future[Any], Future[Any], int]] = collections.deque()
    checker = ResultChecker(allocates=out is None)
    with ProgressBar(rows, "rows", shown=progress) as bar:
        try:
            for chunk in row_ranges:
                # This context makes `gpu` the framework's current device while `fn` runs.
                with (framework or _frameworks.named("device_array")).allocating(gpu, None):
                    result = without_halo(fn(*next(chunks)), chunk, halo)
                    result, copying = _copy_result(result, chunk, halo, gpu, checker)
                if out is None:
                    out = _allocate_like(result, rows, "torch" if as_tensors else "numpy")
                    nest = Nest.of_arrays(out, "out")
                    outs = host_arrays(nest.leaves, nest.path, None)
                destinations = nest.rebuild([each[chunk] for each in outs.objects])
                move = Move(result, HOST, out=destinations, stream=download_stream, name="result")
                downloads.append((move.start(), copying, chunk.stop))
                while len(downloads) > (0 if chunk is row_ranges[-1] else 1):
                    downloads[0][0].result()
                    downloads[0][1]._wait(None)
                    bar.show(downloads.popleft()[2])
        finally:
            # No download may write `out` after an error is raised.
            for download, _, _ in downloads:
                download.result()
    return out


def _default_gpu_library() -> GpuLike:
    return "cupy" if _core.is_emulated() or importlib.util.find_spec("cupy") else None


def _inputs(inputs: Any) -> tuple[Arrays, list[Any]]:
    """Returns the checked inputs, and the objects to slice. An array in a file is not read yet."""
    is_single = is_array(inputs)
    if not is_single and not (isinstance(inputs, (tuple, list)) and inputs):
        raise TypeError("inputs must be an array, or a tuple or list of one or more")
    given = [inputs] if is_single else list(inputs)
    in_memory = [placeholder_for(each) if is_stored_array(each) else each for each in given]
    sources = host_arrays(in_memory, ("inputs" if is_single else "inputs[{}]").format, None)
    pairs = zip(given, sources.objects, strict=True)
    return sources, [each if is_stored_array(each) else imported for each, imported in pairs]


def _rows_of(arrays: Arrays, rows: int | None, halo: int = 0) -> int:
    """Returns the arrays' common number of rows, which must equal `rows` if that is given."""
    for index in range(len(arrays.memory)):
        shape = arrays.memory[index].shape
        if not shape or rows not in (None, shape[0]):
            wanted = "rows" if rows is None else f"{rows} rows"
            if rows is not None and halo:
                wanted += f", or {rows + 2 * halo} with the halo"
            raise ValueError(f"{arrays.path(index)} has shape {shape}, and must have {wanted}")
        rows = shape[0]
    return rows or 0


def _check_chunked_outs(outs: Arrays, sources: Arrays, rows: int) -> None:
    _rows_of(outs, rows)
    check_outs(outs, outs)
    written, read = outs.memories(), sources.memories()
    for index, other in overlaps_between(written, read):
        if not _same_rows(written[index], read[other]):
            raise ValueError(
                f"{outs.path(index)} overlaps other rows of {sources.path(other)}, "
                "which would be overwritten before they are read"
            )


def _same_rows(left: _core.Array, right: _core.Array) -> bool:
    """Whether each row of `left` can overlap only the row of `right` with the same index."""
    ends = [
        end
        for each in (left, right)
        for end in _core.Array(
            each.address, each.item_bytes, each.shape[1:], each.strides[1:], HOST
        ).span
    ]
    stride = left.strides[0]
    identical = (
        left.address == right.address and left.shape == right.shape and left.same_strides(right)
    )
    return identical or (stride == right.strides[0] and max(ends) - min(ends) <= abs(stride))


def _copy_result(
    result: Any, chunk: slice, halo: int, gpu: int, checker: ResultChecker
) -> tuple[Any, Future[Any]]:
    """Checks and copies `fn`'s result, since `fn` may reuse its buffer, as a CUDA graph does."""
    nest = Nest.of_arrays(result, "result")
    if not nest.leaves:
        raise TypeError(f"fn returned a {type(result).__name__}, and no array")
    checker.check(result, chunk)
    arrays = Arrays(nest.leaves, nest.path)
    _rows_of(arrays, chunk.stop - chunk.start, halo)
    for group in arrays.groups:
        if group.traits.tracked:
            raise ValueError(f"{nest.path(group.members[0])} requires grad; use torch.no_grad()")
    move = Move(result, gpu, copy=True, own_to=False, name="result")
    future = move.start()
    # Wait now if no stream would order the next use of these arrays or of their copies.
    if any(
        each.device == HOST or not each.framework.current_streams(gpu) for each in arrays.groups
    ):
        future.result()
    return future._value, future


def _allocate_like(result: Any, rows: int, name: str) -> Any:
    framework = _frameworks.named(name)
    nest = Nest.of_arrays(result, "result")
    arrays = Arrays(nest.leaves, nest.path)
    made = nest.leaves.copy()
    for group in arrays.groups:
        for index in group.members:
            with arrays.path_in_errors(index):
                shape = (rows, *arrays.memory[index].shape[1:])
                made[index] = framework.new(shape, group.traits.element_type, HOST)[0]
    return nest.rebuild(made)
