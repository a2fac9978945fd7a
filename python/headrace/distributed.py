"""Transfers for `torch.distributed` jobs, where each rank has its own GPU, link and engine."""

import bisect
import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _core, _dtypes, _frameworks, _ordering
from ._devices import HOST, parse_device
from ._execute import pending_saves
from ._execute.move import Move
from ._formats.checkpoint import as_path
from ._frameworks import GpuLike
from ._functions.load import Like, PathLike, Selection, open_checkpoint
from ._functions.stager import Stager
from ._functions.transfers import to_device
from ._ordering import DeviceBatch
from ._streams import LEGACY_STREAM

__all__ = ["Stager", "load", "replicate"]

_ROUND_BYTES = 256 * 2**20  # The size of the all-gather buffer in GPU memory.
_Piece = tuple[int, int, int]  # The destination address, source address and byte count.


def replicate(x: Any, group: Any = None, *, device: Any = None, like: GpuLike = None) -> Any:
    """Like `to_device`, for data that every rank of `group` has, such as a mapped checkpoint.

    Each rank reads and uploads only its share of the bytes, and gets the rest from the other GPUs.
    All ranks must call this function, with equal nests. If the nests' layouts differ, or one rank
    cannot prepare its upload, every rank raises an exception.

    `device` defaults to the GPU that the group is bound to, or else to the current GPU.
    """
    with _on_own_device(group, device) as gpu:
        if gpu == HOST:
            with _failing_together(group):
                on_host = to_device(x, device, like=like)
            _check_agreement("on the host", group)
            return on_host
        with _failing_together(group):
            move = Move(x, gpu, like=_frameworks.for_results(like, on_host=False))
            pieces = _Pieces(move.take_pieces(gpu))
            gathering = _Gathering(pieces, group, gpu, move.batches.get(gpu))
        _check_agreement(_fingerprint(move, pieces), group)
        gathering.run(lambda mine: _copy(mine, gathering.stream, gpu))
        return move.finish()


def load(
    path: PathLike,
    group: Any = None,
    *,
    device: Any = None,
    keys: Iterable[str] | None = None,
    like: Like = None,
) -> Any:
    """Like `headrace.load`, for a checkpoint that every rank of `group` wants.

    Each rank reads only its share of the bytes, and gets the rest from the other GPUs. All ranks
    must call this function. If their checkpoints differ in names, types or shapes, or one rank
    cannot read its share, every rank raises an exception. `device` is as for `replicate`.
    """
    with _on_own_device(group, device) as gpu, contextlib.ExitStack() as opened:
        # All ranks must open the same version of the checkpoint, which one of them may be saving.
        with _failing_together(group):
            pending_saves.wait_for(as_path(path))
        _check_agreement("saved", group)
        with _failing_together(group):
            selection = Selection(opened.enter_context(open_checkpoint(path)), keys)
            planned = selection.plan(gpu, None, like)
            pieces = _Pieces(planned.take_pieces())
            gathering = _Gathering(pieces, group, gpu, planned.batches.get(gpu))
        layouts = [(each.name, each.dtype.name, each.shape) for each in planned.sources.objects]
        _check_agreement(_hashed((layouts, pieces.starts)), group)
        with _failing_together(group):
            if selection.checkpoint.is_replaced():
                raise ValueError(
                    f"{selection.checkpoint.path} was replaced while the ranks opened it"
                )
        _check_agreement("opened", group)

        def read(mine: list[_Piece]) -> None:
            with _failing_together(group):
                planned.read_pieces(mine, gpu, gathering.stream)
            _check_agreement("read", group)

        gathering.run(read)
        with _failing_together(group):
            results = planned.run(lambda _: None)
        _check_agreement("loaded", group)
        return selection.nest_of(results)


@contextlib.contextmanager
def _on_own_device(group: Any, device: Any) -> Iterator[int]:
    """Makes this rank's GPU current, and gives its number, or `HOST`."""
    import torch
    import torch.distributed as dist

    if dist.get_rank(group) < 0:
        raise ValueError("this process is not a member of the group")
    with _failing_together(group):
        bound = getattr(group or dist.group.WORLD, "bound_device_id", None)
        gpu = _frameworks.resolve_device(bound if parse_device(device) is None else device)
    is_real = gpu != HOST and not _core.is_emulated()
    with torch.cuda.device(gpu) if is_real else contextlib.nullcontext():
        yield gpu


class _Gathering:
    """Completes copies on every rank, of which each rank makes only a share itself.

    The constructor allocates, and so may fail. `earlier` is the batch that orders the destinations.
    """

    def __init__(
        self, pieces: "_Pieces", group: Any, gpu: int, earlier: DeviceBatch | None
    ) -> None:
        import torch.distributed as dist

        self._pieces, self._group, self._gpu = pieces, group, gpu
        self._rank, self._ranks = dist.get_rank(group), dist.get_world_size(group)
        self._round_bytes = _round_up(min(pieces.bytes, _ROUND_BYTES), 256 * self._ranks)
        tensors = _frameworks.named("torch")
        self._buffer, self._memory = tensors.new((self._round_bytes,), _dtypes.NAMED["uint8"], gpu)
        self.stream = LEGACY_STREAM
        if earlier is not None:
            self.stream = [*tensors.current_streams(gpu), LEGACY_STREAM][0]
            _ordering.record_event(earlier.stream, gpu).precede(self.stream, gpu)

    def run(self, make_copies: Callable[[list[_Piece]], None]) -> None:
        """In each round, `make_copies` gets this rank's share, and copies it on `stream`."""
        import torch.distributed as dist

        pieces, rank, ranks = self._pieces, self._rank, self._ranks
        for start in range(0, pieces.bytes, self._round_bytes or 1):
            end = min(start + self._round_bytes, pieces.bytes)
            share = _round_up(end - start, 256 * ranks) // ranks
            mine = pieces.between(start + rank * share, min(start + (rank + 1) * share, end))
            base = self._memory.address - start
            make_copies([(base + at, src, n) for at, (_, src, n) in mine])
            gathered = self._buffer[: share * ranks]
            own = gathered[rank * share : (rank + 1) * share]
            dist.all_gather_into_tensor(gathered, own, self._group)
            whole = pieces.between(start, end)
            _copy([(dst, base + at, n) for at, (dst, _, n) in whole], self.stream, self._gpu)


class _Pieces:
    """A list of copies, treated as one sequence of bytes that the ranks can divide."""

    def __init__(self, pieces: list[_Piece]) -> None:
        self.pieces = pieces
        self.starts = [0, *itertools.accumulate(size for _, _, size in pieces)]
        self.bytes = self.starts[-1]

    def between(self, begin: int, end: int) -> Iterator[tuple[int, _Piece]]:
        """Yields the copies clipped to a range of the sequence, each after its offset there."""
        index = bisect.bisect_right(self.starts, begin) - 1
        while begin < end:
            dst, src, _ = self.pieces[index]
            skipped, stop = begin - self.starts[index], min(end, self.starts[index + 1])
            yield begin, (dst + skipped, src + skipped, stop - begin)
            begin, index = stop, index + 1


def _copy(pieces: list[_Piece], stream: int, gpu: int) -> None:
    batch = _core.Batch(stream, gpu)
    batch.add_pieces(pieces)
    batch.run()


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def _fingerprint(move: Move, pieces: _Pieces) -> str:
    """Hashes everything that decides which byte goes where."""
    sources = move.sources
    layouts = [(each.shape, each.strides) for each in sources.memories()]
    groups = [
        (each.members, each.traits.element_type.name, each.device < 0) for each in sources.groups
    ]
    return _hashed((move.nest.outline(), layouts, move.ties, groups, pieces.starts))


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


@contextlib.contextmanager
def _failing_together(group: Any) -> Iterator[None]:
    """If the block raises, this tells the other ranks, whose `_check_agreement` then raises too."""
    try:
        yield
    except Exception as failure:
        _exchange(f"failed with {failure!r}", group)
        raise


def _check_agreement(fingerprint: str, group: Any) -> None:
    """Raises ValueError unless every rank has prepared its upload, with the same fingerprint."""
    everyone = _exchange(fingerprint, group)
    for rank, theirs in enumerate(everyone):
        if theirs.startswith("failed"):
            raise ValueError(f"rank {rank} {theirs}")
    for rank, theirs in enumerate(everyone):
        if theirs != everyone[0]:
            raise ValueError(
                f"the nests of ranks 0 and {rank} differ in keys, order, types, layouts or ties, "
                "or only one of them goes to a GPU"
            )


def _exchange(mine: str, group: Any) -> list[str]:
    import torch.distributed as dist

    everyone = [""] * dist.get_world_size(group)
    dist.all_gather_object(everyone, mine, group)
    return everyone
