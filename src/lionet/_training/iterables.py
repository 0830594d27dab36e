"""Any sized iterable of batches, such as PyTorch's DataLoader, as a loader for `ln.fit`."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any, Protocol

from lionet._array.creation import tensor
from lionet._array.torch_tensors import is_torch_tensor
from lionet._host.errors import DataError, DTypeError
from lionet.data import Loader


class Batches(Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...


def gives_batches(given: object) -> bool:
    """What has indices is a data set."""
    return isinstance(given, Iterable) and not hasattr(given, "__getitem__")


class _Positions(list[int]):
    """Stands for the data set, which cannot be seen."""

    classes: tuple[str, ...] = ()


class IterableLoader(Loader):
    """The order of the batches is the iterable's own, and so is their division among ranks."""

    def __init__(self, batches: Batches) -> None:
        self.batches, self.name = batches, type(batches).__name__
        if not (isinstance(batches, Sized) and isinstance(batches, Iterable)):
            raise DTypeError(f"fit needs batches with a len() and a new loop for each epoch, unlike a {self.name}")
        if not len(batches):
            raise DataError(f"the {self.name} has no batches")
        positions = _Positions(range(len(batches)))
        positions.classes = tuple(getattr(getattr(batches, "dataset", None), "classes", ()))
        super().__init__(positions, 1, seed=0, shard=False)

    def __iter__(self) -> Iterator[Any]:
        for holder in (self.batches, getattr(self.batches, "sampler", None)):
            if callable(set_epoch := getattr(holder, "set_epoch", None)):
                set_epoch(self.epoch)
        self.epoch += 1
        yield from map(_converted, self.batches)


def name_of(loader: Loader) -> str:
    return loader.name if isinstance(loader, IterableLoader) else type(loader).__name__


def _converted(item: Any) -> Any:
    """PyTorch's tensors become arrays, and the lists that it makes of tuples become tuples again."""
    if type(item) is dict:
        return {key: _converted(part) for key, part in item.items()}
    if type(item) in (list, tuple):
        return tuple(map(_converted, item))
    if not is_torch_tensor(item):
        return item
    return tensor(item) if str(item.dtype) == "torch.bfloat16" else item.numpy(force=True)
