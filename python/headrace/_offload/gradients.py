"""Makes a backward pass raise when it reaches an offloaded weight."""

from typing import Any, NoReturn


class _Refusal:
    """A gradient hook."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, _: Any) -> NoReturn:
        raise RuntimeError(
            f"{self._name} is offloaded, and cannot get a gradient; use torch.no_grad(), freeze "
            "the model with requires_grad_(False), or call remove() on the result of "
            "headrace.offload"
        )


def refusals_among(hooks: dict[int, Any] | None) -> set[int]:
    """Returns the keys of the hooks that `refuse_gradient` has added."""
    return {key for key, hook in (hooks or {}).items() if isinstance(hook, _Refusal)}


def refuse_gradient(tensor: Any, name: str) -> None:
    if tensor.requires_grad and not refusals_among(tensor._backward_hooks):
        tensor.register_hook(_Refusal(name))


def allow_gradient(tensor: Any) -> None:
    for key in refusals_among(tensor._backward_hooks):
        del tensor._backward_hooks[key]
