"""Train and eval mode. When Lionet switches a user's model, a part that they put in eval mode stays there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import ClassVar, NamedTuple, Self

from lionet._engine.core.state import Tag
from lionet._layers.members import LayerBase, Member, members


class HasMode(LayerBase):
    """The part of `nn.Layer` that switches between train and eval mode."""

    training: bool
    # These tell a part that is held in eval mode from one that is there only because its whole model is.
    _eval_group: Tag | None = None  # shared by the layers that the same calls of `eval` have reached since `train`
    _frozen_in_eval: bool = False
    _is_batch_norm: ClassVar[bool] = False

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "training":
            self._eval_group = None if value else Tag()
            self._frozen_in_eval = self._frozen_in_eval and not value

    def train(self, mode: bool = True) -> Self:
        """Switch dropout on, and let batch normalisation use and follow the statistics of each batch."""
        layers = _layers_among(members(self))
        with nullcontext() if mode else _as_one_eval(layers):
            self.training = bool(mode)
            _set_training(layers[1:], bool(mode))
        return self

    def eval(self) -> Self:
        """Switch dropout off, and let batch normalisation use its running statistics. Gradients are still taken."""
        with _as_one_eval(_layers_among(members(self))):  # a subclass's `train` may switch the parts one by one
            return self.train(False)


def _layers_among(found: Iterable[Member]) -> list[HasMode]:
    """Each once, and before those that it holds."""
    return list({id(item): item for _, item in found if isinstance(item, HasMode)}.values())


def _has_own_train(layer: HasMode) -> bool:
    return type(layer).train is not HasMode.train


@contextmanager
def _keeping_eval_groups(layers: Sequence[HasMode], default: Tag | None = None) -> Iterator[None]:
    """However the block switches these layers to eval mode, each keeps its group, or else joins `default`."""
    groups = [layer._eval_group or default for layer in layers]
    yield
    for layer, group in zip(layers, groups, strict=True):
        layer._eval_group = group


@contextmanager
def _as_one_eval(layers: Sequence[HasMode]) -> Iterator[None]:
    """The layers leave their groups for new ones, in which those that were apart from the first stay apart."""
    first = layers[0]._eval_group
    new_groups: defaultdict[Tag | None, Tag] = defaultdict(Tag)
    for layer in layers:
        layer._eval_group = new_groups[layer._eval_group or first]
    with _keeping_eval_groups(layers):
        yield


def _set_training(layers: Sequence[HasMode], training: bool) -> None:
    for layer in layers:
        layer.training = training
    for layer in reversed(layers):  # one with a `train` of its own has the last word on what it holds
        if _has_own_train(layer):
            layer.train(training)


def inherit_mode(made: Sequence[Member], parent: HasMode) -> None:
    """Give the layers that `parent` made at its first call the mode that it is in."""
    if not parent.training:
        with _keeping_eval_groups(_layers_among(made), default=parent._eval_group):
            _set_training(_layers_among(made), False)


def record_freeze(layer: HasMode, frozen: bool) -> None:
    layer._frozen_in_eval = frozen and not layer.training


def is_batch_norm(layer: object) -> bool:
    return isinstance(layer, HasMode) and layer._is_batch_norm


class _SavedMode(NamedTuple):
    training: bool
    eval_group: Tag | None
    frozen_in_eval: bool

    @classmethod
    def of(cls, layer: HasMode) -> Self:
        return cls(layer.training, layer._eval_group, layer._frozen_in_eval)


_TRAINING = _SavedMode(True, None, False)


def start_training(model: HasMode) -> None:
    """`model.train()`, but for parts that were put in eval mode by themselves, and batch norms frozen while in it."""
    layers = _layers_among(members(model))
    held = {id(layer): _SavedMode.of(layer) for layer in layers if _is_held(layer, model)}
    if any(not layer.training and id(layer) not in held for layer in layers):
        model.train()
        _set_modes(layers, [held.get(id(layer), _SavedMode.of(layer)) for layer in layers])


def _is_held(layer: HasMode, model: HasMode) -> bool:
    is_frozen_norm = is_batch_norm(layer) and layer._frozen_in_eval
    return layer is not model and (is_frozen_norm or layer._eval_group not in (None, model._eval_group))


def stop_training(model: HasMode) -> None:
    """`model.eval()`, which `start_training` undoes, also where the model has become a part of another."""
    with _keeping_eval_groups(_layers_among(members(model))):
        model.eval()


@contextmanager
def in_eval_mode(root: object) -> Iterator[None]:
    """Afterwards each layer has its own mode back. One that was made meanwhile gets that of the layer around it."""
    layers = _layers_among(members(root))
    before = {id(layer): _SavedMode.of(layer) for layer in layers}
    try:
        if layers:
            stop_training(layers[0])
        yield
    finally:
        around: dict[str, _SavedMode] = {}  # by path
        for path, item in members(root):
            mode = around.get(path.rpartition(".")[0], _TRAINING)
            if isinstance(item, HasMode):
                has_own_mode = item._eval_group not in (None, mode.eval_group)
                mode = before.setdefault(id(item), _SavedMode.of(item) if has_own_mode else mode)
            around[path] = mode
        layers = _layers_among(members(root))
        _set_modes(layers, [before[id(layer)] for layer in layers])


def _set_modes(layers: Iterable[HasMode], modes: Iterable[_SavedMode]) -> None:
    """Outer layers must come first, so that each has the last word on itself."""
    for layer, mode in zip(layers, modes, strict=True):
        if _has_own_train(layer) and layer.training != mode.training:
            layer.train(mode.training)  # which may do more than set the mode
        layer.training, layer._eval_group, layer._frozen_in_eval = mode
