"""What to write instead of the methods that PyTorch's tensors have and these do not."""

import sys
from collections.abc import Iterable
from typing import Any, NoReturn

_GRADIENTS = "optimizer.minimize(loss), or ln.grad(loss, tensors)"
_INSTEAD = {
    "backward": _GRADIENTS,
    "chunk": "ln.split(x, count, axis)",
    "clamp": "x.clip(min, max)",
    "clone": "x.copy()",
    "contiguous": "x itself, since layouts in memory are chosen for you",
    "cpu": 'x.to("cpu")',
    "cuda": 'x.to("cuda")',
    "data": "x.detach() to read, and x.assign(value) to write",
    "dim": "x.ndim",
    "expand": "ln.broadcast_to(x, shape)",
    "float": "x.astype(ln.float32)",
    "gather": "ln.take_along_axis(x, indices, axis)",
    "grad": _GRADIENTS,
    "long": "x.astype(ln.int64)",
    "masked_fill": "ln.where(mask, value, x)",
    "numel": "x.size",
    "permute": "x.transpose(*axes)",
    "pow": "x ** exponent",
    "requires_grad_": "ln.tensor(x, requires_grad=True)",
    "t": "x.T",
    "unsqueeze": "ln.expand_dims(x, axis)",
    "view": "x.reshape(*shape)",
}


class Absent:
    """A class attribute that only raises. A subclass or an instance is still free to use its name."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(self._message)


class TorchHints:
    """A base whose attributes only raise. A `__getattr__` would do that too, but would slow down all the others."""

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Lets a PyTorch module's `load_state_dict` copy from a tensor. PyTorch's other functions refuse it."""
        torch = sys.modules["torch"]
        if function is not torch.Tensor.copy_:
            return NotImplemented
        target, source = args[:2]
        elements = source.numpy()
        return target.copy_(torch.from_numpy(elements.astype("float32") if elements.dtype.kind == "V" else elements))

    def __dir__(self) -> Iterable[str]:
        return [name for name in super().__dir__() if name not in _INSTEAD]


for _name in _INSTEAD:
    setattr(TorchHints, _name, Absent(f"a tensor has no .{_name}: use {_INSTEAD[_name]}"))
