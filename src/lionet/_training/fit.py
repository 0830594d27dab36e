"""`ln.fit`."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lionet import losses, nn, optim
from lionet._checkpoint.card import Card
from lionet._checks import as_count
from lionet._data.datasets import DatasetLike
from lionet._data.loading.loader import Loader
from lionet._host.errors import ArgumentError, DTypeError
from lionet._layers.modes import start_training, stop_training
from lionet._optim.base import unwrapped
from lionet._training import defaults, fingerprints
from lionet._training.batches import TrainingBatches
from lionet._training.checkpoint import Checkpoint
from lionet._training.evaluation import Evaluator, Loss
from lionet._training.folder import RunFolder, locked, resuming
from lionet._training.model_card import card_of
from lionet._training.progress import Report
from lionet._training.step import TrainStep
from lionet._training.trainer import Trainer
from lionet._training.writer import RunWriter

LOG_EVERY = 100
LONG_EPOCH = 1000  # steps; a shorter epoch reports only at its end, unless asked


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The settings of `fit` that `lionet train` has flags for."""

    epochs: int | None
    optimizer: str | optim.Optimizer | None
    lr: float | None
    schedule: str | None
    weight_decay: float | None
    precision: str
    graph: bool
    exchange: str | None
    out: str | os.PathLike[str] | None
    resume: bool
    overwrite: bool
    checkpoint_every: int | None
    log_every: int | None
    default_epochs: int = defaults.EPOCHS

    @property
    def total_epochs(self) -> int:
        return self.epochs or self.default_epochs

    @property
    def has_schedule(self) -> bool:
        """Whether the rate follows a schedule that is made for the length of the run."""
        return not isinstance(self.optimizer, optim.Optimizer) and self.schedule != "constant"

    def __post_init__(self) -> None:
        for name in ("epochs", "checkpoint_every", "log_every"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_count(getattr(self, name), name))
        for name in ("resume", "overwrite", "checkpoint_every"):
            if getattr(self, name) and self.out is None:
                raise ArgumentError(f"{name} needs a folder for the run's output (--out)")
        if self.out == "":
            raise ArgumentError("the name of the output folder is empty")
        if self.resume and self.overwrite:
            raise ArgumentError("a run can either resume or overwrite, not both")
        is_adjusted = (self.lr, self.schedule, self.weight_decay) != (None, None, None)
        if is_adjusted and isinstance(self.optimizer, optim.Optimizer):
            raise ArgumentError(
                "lr, schedule and weight_decay go with an optimiser's name; give yours its own settings"
            )


def fit(
    model: nn.Layer,
    train: DatasetLike | Loader,
    test: DatasetLike | Loader | None = None,
    *,
    epochs: int = defaults.EPOCHS,
    batch_size: int = defaults.BATCH_SIZE,
    optimizer: str | optim.Optimizer | None = None,
    lr: float | None = None,
    schedule: str | None = None,
    weight_decay: float | None = None,
    loss: Loss = losses.cross_entropy,
    precision: str = "float32",
    graph: bool = True,
    exchange: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_every: int | None = None,
    log_every: int | None = None,
    verbose: bool = True,
) -> list[Report]:
    """Train a model on (input, target) samples, and score it on `test` after each epoch. It ends in eval mode.

    A data set is shuffled and cut into batches of `batch_size`; a `Loader` is used as it is. `optimizer` is one of
    your own, or a name such as "adam" or "sgd" that `lr`, `schedule` and `weight_decay` adjust. Those that are None
    take values that suit the model. `loss` gives the mean over a batch. With "bfloat16" or "float16" as `precision`
    the weights stay float32. With `graph` off, steps run eagerly. Parts that were put in eval mode stay there.

    The folder `out` gets the model, the metrics, and a checkpoint after each epoch, after each `checkpoint_every`
    steps, and on Ctrl-C or SIGTERM. One that holds a run needs `overwrite`, or `resume`, which goes on from the last
    checkpoint until there have been `epochs` in all.

    Under a launcher all ranks train together, with the `exchange` of a `distributed.DistOpt`. `batch_size` is then
    that of the whole job, and only rank 0 prints and writes.

    The result has a report for each epoch. With `verbose` they are printed, as is one after each `log_every` steps.
    """
    if not isinstance(model, nn.Layer):
        is_torch = any(cls.__module__.startswith("torch.") for cls in type(model).__mro__)
        hint = ", which is a PyTorch module: wrap it in ln.from_torch" if is_torch else ""
        raise DTypeError(f"fit trains an nn.Layer, and compiles it by itself; got {type(model).__name__}{hint}")
    options = FitOptions(
        epochs=epochs,
        optimizer=optimizer,
        lr=lr,
        schedule=schedule,
        weight_decay=weight_decay,
        precision=precision,
        graph=graph,
        exchange=exchange,
        out=out,
        resume=resume,
        overwrite=overwrite,
        checkpoint_every=checkpoint_every,
        log_every=log_every,
    )
    batches = train if isinstance(train, Loader) else training_loader(train, batch_size)
    test_batches = test if test is None or isinstance(test, Loader) else Loader(test, batch_size, seed=0)
    return run_training(model, batches, test_batches, options, loss=loss, verbose=verbose)


def training_loader(dataset: DatasetLike, batch_size: int, **settings: Any) -> Loader:
    """A shuffling loader, to which `settings` are passed on."""
    loader = Loader(dataset, batch_size, shuffle=True, **settings)
    # Batch norm cannot train on a last batch of one sample. Another is left over in each epoch.
    loader.drop_last = len(loader) > 1 and len(loader.dataset) % batch_size == 1
    return loader


def run_training(
    model: nn.Layer,
    train: Loader,
    test: Loader | None,
    options: FitOptions,
    *,
    loss: Loss = losses.cross_entropy,
    verbose: bool = True,
    card: Card | None = None,
    extra_settings: Mapping[str, Any] | None = None,
) -> list[Report]:
    """`fit`, with the `card` for the model's file, and `extra_settings` that a resumed run must match."""
    from lionet._training.group import TrainingGroup  # so that importing Lionet does not yet make a process a rank

    with TrainingGroup.equal_steps(train, test):
        start_training(model)
        batches = TrainingBatches(train, model, is_scheduled=options.has_schedule)
        optimizer, settings = _optimizer(model, options, batches.steps)
        group = TrainingGroup(optimizer, options.exchange)
        step = TrainStep(model, group.optimizer, loss, options.precision, options.graph, options.out is not None)
        log_every = options.log_every or (LOG_EVERY if len(train) > LONG_EPOCH else None)
        evaluator = Evaluator(model, loss, options.graph)
        verbose = verbose and group.is_rank_zero
        trainer = Trainer(group, step, evaluator, batches, test, options.total_epochs, log_every, verbose)
        if options.out is None:
            trainer.run_epochs(None)
        else:
            card = card or card_of(model, train, test, loss)
            settings = {
                "model": card.name,
                **(extra_settings or {}),
                "epochs": options.total_epochs,
                **settings,
                **group.settings(),
                "loss": fingerprints.stable_repr(loss),
                "precision": options.precision,
                **fingerprints.loader_settings(train, "train"),
                **fingerprints.loader_settings(test, "test"),
                **card.layers,
            }
            _run_in_folder(trainer, Path(options.out).expanduser(), options, settings, card)
    stop_training(model)
    return [report for report in trainer.reports if report.kind == "epoch"]


def _optimizer(model: nn.Layer, options: FitOptions, steps_per_epoch: int) -> tuple[optim.Optimizer, dict[str, Any]]:
    """The optimiser, and its settings by name."""
    if isinstance(options.optimizer, optim.Optimizer):
        return options.optimizer, {"optimizer": fingerprints.stable_repr(unwrapped(options.optimizer))}
    chosen = defaults.choose(model, options.optimizer, options.lr, options.schedule, options.weight_decay)
    optimizer = chosen.make_optimizer(model, options.total_epochs, steps_per_epoch)
    rate = fingerprints.stable_repr(chosen.lr) if isinstance(chosen.lr, optim.Schedule) else float(chosen.lr)
    return optimizer, chosen._asdict() | {"lr": rate, "weight_decay": float(chosen.weight_decay)}


def _run_in_folder(trainer: Trainer, path: Path, options: FitOptions, settings: dict[str, Any], card: Card) -> None:
    with locked(path) if trainer.group.is_rank_zero else nullcontext() as folder:
        checkpoint = None if folder is None else _find_checkpoint(folder, options, settings)
        with resuming(path):
            if saved := trainer.restore(checkpoint):  # the rest of its card may be of an earlier version
                card = dataclasses.replace(card, input_shape=saved.input_shape)
        del checkpoint  # or its copy of the weights would stay for the whole run
        trainer.run_epochs(RunWriter(folder, settings, card, options.checkpoint_every, options.overwrite))


def _find_checkpoint(folder: RunFolder, options: FitOptions, settings: dict[str, Any]) -> Checkpoint | None:
    if options.resume:
        if options.epochs is not None:  # a run's length may change, but not by a flag that was forgotten
            settings = {name: value for name, value in settings.items() if name != "epochs"}
        return folder.checkpoint_to_resume(settings, "reference")  # on the host: it may hold many ranks' state
    if not options.overwrite:
        folder.require_unused()
    return None
