"""`ln.fit`."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from lionet import losses, nn, optim
from lionet._array.torch_tensors import is_torch_module
from lionet._checkpoint.card import Card
from lionet._checks import as_fraction
from lionet._data.datasets import DatasetLike
from lionet._data.loading.loader import Loader
from lionet._host.errors import ArgumentError, DTypeError
from lionet._layers.modes import start_training, stop_training
from lionet._optim.base import unwrapped
from lionet._training import defaults, fingerprints
from lionet._training.batches import TrainingBatches
from lionet._training.callbacks import Callback, CallbackList
from lionet._training.checkpoint import Checkpoint
from lionet._training.evaluation import Loss
from lionet._training.folder import RunFolder, locked, resuming
from lionet._training.iterables import Batches, IterableLoader, gives_batches
from lionet._training.model_card import card_of
from lionet._training.options import FitOptions
from lionet._training.progress import Report
from lionet._training.scoring import Metrics
from lionet._training.step import AccumulatingStep, TrainStep
from lionet._training.tester import Tester
from lionet._training.trainer import Trainer
from lionet._training.validation import hold_out
from lionet._training.writer import RunWriter

_CHANGEABLE = ("epochs", "patience")  # at a resume, but not by a flag that was forgotten


class Outcome(NamedTuple):
    reports: list[Report]  # of the epochs
    best: Report | None


def fit(
    model: nn.Layer,
    train: DatasetLike | Batches,
    test: DatasetLike | Batches | None = None,
    *,
    epochs: int = defaults.EPOCHS,
    batch_size: int | None = defaults.BATCH_SIZE,
    val_fraction: float = 0.0,
    optimizer: str | optim.Optimizer | None = None,
    lr: float | None = None,
    schedule: str | None = None,
    weight_decay: float | None = None,
    loss: Loss = losses.cross_entropy,
    metrics: Metrics | None = None,
    monitor: str | None = None,
    patience: int | None = None,
    callbacks: Sequence[Callback | optim.ReduceLROnPlateau] = (),
    accumulate: int = 1,
    ema: float | None = None,
    precision: str = "float32",
    graph: bool = True,
    exchange: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_every: int | None = None,
    keep_every: int | None = None,
    log_every: int | None = None,
    verbose: bool = True,
) -> list[Report]:
    """Train a model on (input, target) samples, and score it on `test` after each epoch. It ends in eval mode.

    A data set is shuffled and cut into batches of `batch_size`, and `val_fraction` holds out a stratified share of
    it as the test. A `Loader` or another sized iterable of batches is used as it is, and so is a list of batches if
    `batch_size` is None. Only with a data set or a `Loader` does a resume restore the order of the batches.

    `optimizer` is one of your own, or a name such as "adam" or "sgd" that `lr`, `schedule` and `weight_decay` adjust.
    Those that are None take values that suit the model. `loss` gives the mean over a batch. A step is one update, from
    `accumulate` batches. With `ema`, a decay such as 0.999, a moving average of the weights is scored, saved and left
    in the model. With "bfloat16" or "float16" as `precision` the weights stay float32. With `graph` off, steps run
    eagerly. Parts that were put in eval mode stay there.

    `metrics` score the test data: names such as "f1", `metrics.Metric` objects or functions, in a list or a dict. The
    default suits the task. The best epoch is that with the best `monitor`, by default the first of "iou", "accuracy"
    and "loss" that the run has. The run stops after `patience` epochs without a better one, or when one of the
    `callbacks` says so.

    The folder `out` gets the final model, the best one, that of every `keep_every` epochs, the metrics, and a
    checkpoint after each epoch, after each `checkpoint_every` steps, and on Ctrl-C or SIGTERM. One that holds a run
    needs `overwrite`, or `resume`, which goes on from the last checkpoint until there have been `epochs` in all.

    Under a launcher all ranks train together, with the `exchange` of a `distributed.DistOpt`. `batch_size` is then
    that of the whole job, and only rank 0 prints and writes.

    The result has a report for each epoch. With `verbose` they are printed, as is one after each `log_every` steps.
    """
    if not isinstance(model, nn.Layer):
        hint = ", which is a PyTorch module: wrap it in ln.from_torch" if is_torch_module(model) else ""
        raise DTypeError(f"fit trains an nn.Layer, and compiles it by itself; got {type(model).__name__}{hint}")
    options = FitOptions(
        epochs=epochs,
        optimizer=optimizer,
        lr=lr,
        schedule=schedule,
        weight_decay=weight_decay,
        accumulate=accumulate,
        ema=ema,
        patience=patience,
        precision=precision,
        graph=graph,
        exchange=exchange,
        out=out,
        resume=resume,
        overwrite=overwrite,
        checkpoint_every=checkpoint_every,
        keep_every=keep_every,
        log_every=log_every,
        metrics=metrics,
        monitor=monitor,
        callbacks=callbacks,
    )
    if val_fraction := as_fraction(val_fraction, "val_fraction", below_one=True):
        if test is not None or batch_size is None or gives_batches(train):
            raise ArgumentError(
                "val_fraction needs a data set, and no test. For loaders, divide the data first with data.random_split."
            )
        train, test = hold_out(train, val_fraction)
    batches = _as_loader(train, batch_size, training_loader)
    test_batches = None if test is None else _as_loader(test, batch_size, functools.partial(Loader, seed=0))
    settings = {"val_fraction": val_fraction}
    return run_training(
        model, batches, test_batches, options, loss=loss, verbose=verbose, extra_settings=settings
    ).reports


def _as_loader(given: Any, batch_size: int | None, make: Callable[[Any, int], Loader]) -> Loader:
    if isinstance(given, Loader):
        return given
    return IterableLoader(given) if batch_size is None or gives_batches(given) else make(given, batch_size)


def training_loader(dataset: DatasetLike, batch_size: int, **settings: Any) -> Loader:
    """A loader that shuffles, unless there is a sampler among the `settings` that are passed on."""
    loader = Loader(dataset, batch_size, shuffle=settings.get("sampler") is None, **settings)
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
) -> Outcome:
    """`fit`, with the `card` for the model's file, and `extra_settings` that a resumed run must match."""
    from lionet._training.group import TrainingGroup  # so that importing Lionet does not yet make a process a rank

    if test is None:
        options.refuse_scoring()
    with TrainingGroup.equal_steps(train, test):
        start_training(model)
        batches = TrainingBatches(train, model, options.has_schedule, options.accumulate)
        optimizer, settings = _optimizer(model, options, batches.steps)
        group = TrainingGroup(optimizer, options.exchange)
        group.require_equal_lengths(train)
        step = (TrainStep if options.accumulate == 1 else AccumulatingStep)(model, group, loss, options)
        tester = None if test is None else Tester(model, test, loss, group, options)
        callbacks = CallbackList([*_schedule_callbacks(optimizer, options), *options.callbacks])
        trainer = Trainer(group, step, batches, tester, callbacks, options, verbose and group.is_rank_zero)
        if options.out is None:
            trainer.run_epochs(None)
        else:
            card = card or card_of(model, train, test, loss)
            settings = {
                "model": card.name,
                **(extra_settings or {}),
                "epochs": options.total_epochs,
                "patience": options.patience,
                **settings,
                "accumulate": options.accumulate,
                "ema": options.ema,
                **(tester.settings() if tester else {}),
                **group.settings(),
                "loss": fingerprints.stable_repr(loss),
                "precision": options.precision,
                **fingerprints.loader_settings(train, "train"),
                **fingerprints.loader_settings(test, "test"),
                **card.layers,
            }
            _run_in_folder(trainer, Path(options.out).expanduser(), options, settings, card)
    stop_training(model)
    reports, best = trainer.epoch_reports, trainer.progress.best_epoch
    return Outcome(reports, reports[best - 1] if best else None)


def _schedule_callbacks(optimizer: optim.Optimizer, options: FitOptions) -> list[optim.ReduceLROnPlateau]:
    is_wanted = options.schedule == "plateau"
    return [optim.ReduceLROnPlateau(optimizer, patience=defaults.PLATEAU_PATIENCE)] if is_wanted else []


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
        trainer.run_epochs(RunWriter(folder, settings, card, options.keep_every, options.overwrite))


def _find_checkpoint(folder: RunFolder, options: FitOptions, settings: dict[str, Any]) -> Checkpoint | None:
    if options.resume:
        given = [name for name in _CHANGEABLE if getattr(options, name) is not None]
        settings = {name: value for name, value in settings.items() if name not in given}
        return folder.checkpoint_to_resume(settings, "reference")  # on the host: it may hold many ranks' state
    if not options.overwrite:
        folder.require_unused()
    return None
