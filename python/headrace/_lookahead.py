"""Whether `prefetch` may ask an iterable for a batch before the program has had the one before."""

import enum
import gc
import types
from collections.abc import Iterator
from typing import Any

from ._leaves import is_constant, loaded, shares_memory


class Lookahead(enum.Enum):
    NEVER = enum.auto()  # A `break` could lose that batch, or a `state_dict` would count it.
    IF_INDEPENDENT = enum.auto()  # The iterable may refill the objects of the current batch.
    ALWAYS = enum.auto()


def of_iterable(iterable: Any) -> Lookahead:
    """For one whose loops each get a new iterator. Only some are known to start afresh."""
    if type(iterable) in (list, tuple) or shares_memory(iterable):
        return Lookahead.ALWAYS
    loader = loaded("torch.utils.data", "DataLoader")
    is_plain_loader = isinstance(iterable, loader) and type(iterable).__iter__ is loader.__iter__
    # Workers are ahead already. Without them, the dataset would run out of turn with the loop.
    if is_plain_loader and iterable.num_workers > 0 and not hasattr(iterable, "state_dict"):
        return Lookahead.ALWAYS
    return Lookahead.NEVER


def only_goes_on(iterable: Any) -> bool:
    """Whether it is an iterator that no loop rewinds, as an `__iter__` written in Python might."""
    if isinstance(iterable, loaded("torch.utils.data.dataloader", "_BaseDataLoaderIter")):
        return True
    return isinstance(iterable, Iterator) and not isinstance(
        type(iterable).__iter__, types.FunctionType
    )


def of_private_iterator(iterator: Any) -> Lookahead:
    """For one that the program has no reference to, so that only `prefetch` can advance it."""
    if hasattr(iterator, "state_dict"):
        return Lookahead.NEVER
    if isinstance(iterator, loaded("torch.utils.data.dataloader", "_BaseDataLoaderIter")):
        return Lookahead.ALWAYS if iterator._num_workers > 0 else Lookahead.NEVER
    return Lookahead.NEVER if _draws_on_another(iterator) else Lookahead.IF_INDEPENDENT


def _draws_on_another(iterator: Any) -> bool:
    """Whether it refers to an iterator or a resumable loader, which the program may share."""
    near = gc.get_referents(iterator)
    if frame := getattr(iterator, "gi_frame", None):
        near += [frame.f_globals.get(name) for name in frame.f_code.co_names]
    for _ in range(4):  # Far enough for an attribute of `self` in a closure.
        near = [each for each in near if not is_constant(each) and each is not iterator]
        if any(isinstance(each, Iterator) or hasattr(type(each), "state_dict") for each in near):
            return True
        # A long list holds samples.
        near = [inner for each in near for inner in gc.get_referents(each)[:64]]
    return False
