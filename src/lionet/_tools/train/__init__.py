"""`lionet train`: resolves the model, the data and the preprocessing, and runs the training loop."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lionet import data, distributed, nn, random
from lionet._checkpoint.card import Card
from lionet._checkpoint.layer_settings import layer_settings
from lionet._data.datasets import is_on_white, task_of
from lionet._data.subsets import labels_of
from lionet._engine.core import Device, get_device
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._host import extras
from lionet._host.errors import ArgumentError, DataError, ShapeError
from lionet._inference import models
from lionet._tools import sources
from lionet._tools.launch import first_on_each_machine
from lionet._tools.printing import printable
from lionet._tools.sources import Labelled
from lionet._tools.train import augmentation, preprocessing, reporting, results, resuming, splits, tasks
from lionet._tools.train.augmentation import AugmentLevel
from lionet._tools.train.fine_tuning import FineTuning
from lionet._tools.train.imported import ImportedFineTuning, open_pretrained
from lionet._tools.train.preprocessing import AugmentPolicy, Preprocessing
from lionet._tools.train.request import TrainRequest
from lionet._training import plots
from lionet._training.defaults import BATCH_SIZE
from lionet._training.fit import run_training, training_loader
from lionet._training.model_card import stored_preprocessing
from lionet._training.options import FitOptions
from lionet._training.step import initialize_weights
from lionet._zoo import initializers
from lionet._zoo.registry import ModelSpec

_Tuning: TypeAlias = FineTuning | ImportedFineTuning

_SINGA_EPOCHS, _SINGA_BATCH_SIZE = 90, 256
_MAX_LISTED = 100  # classes
_IMBALANCE = 5  # the ratio of the commonest class to the rarest from which --balance is suggested


def train(request: TrainRequest, options: FitOptions) -> None:
    """Train, and print the progress."""
    if request.recipe:
        request, options = _with_singa_defaults(request, options)
    device = get_device(request.device)
    random.seed(request.seed)  # a model's file may draw numbers too
    name = request.model or "cnn"
    if not request.is_imported:
        name, entry = models.find(name, request.seed)  # a wrong name should not wait for a download
    saved = resuming.saved_settings(options)
    if request.label is None and isinstance(saved.get("label"), str):
        request = dataclasses.replace(request, label=saved["label"])
    on_white = bool(saved and saved.get("on_white", True))  # a run that does not say began with a card of version 1
    with first_on_each_machine():  # which downloads for the others
        training = sources.open_split(request.source, "train", request.label, on_white)
        tasks.check_request(request, training)
        augment = AugmentPolicy(request.augment, augmentation.is_recognised(training))
        training, test, val_fraction = splits.choose(request, training, on_white, saved)
        is_classification = task_of(training) == "classification"
        counts = _count_classes(request, training)
        tuning = _fine_tuning(request, name, training, may_keep_head=not saved or bool(saved.get("keeps_head")))
    if request.recipe:
        entry = entry._replace(initialize=initializers.singa_alexnet)
        prepared = preprocessing.singa(training, request.image_size)
    elif tuning is not None:
        name, entry = tuning.name, tuning.entry
        prepared = tuning.prepare(training, request.image_size, augment)
    else:
        prepared = preprocessing.choose(training, entry.image_size, request.image_size, augment)
    if request.augment is None:
        prepared = resuming.saved_preprocessing(saved, prepared, training)
    shape = sources.sample_shape(training, prepared.test)
    if test is not None and shape != sources.sample_shape(test, prepared.test):
        raise DataError(f"the splits of {request.source} do not match: train has {training} and test has {test}")

    random.seed(request.seed)
    model = entry.make(training.num_classes).to(device)
    mixes = request.augment == AugmentLevel.MIX if request.augment else bool(saved.get("train_mix"))
    batches, test_batches = _loaders(request, training, test, prepared, mixes)
    _print_summary(f"{name} on {request.source}", training, test, prepared.description, options)
    _suggest_bfloat16(device, options, is_resumed=bool(saved))
    if counts:
        _print_classes(training.classes, counts, tuning)
    if is_classification:
        _suggest_balance(training.classes, counts, request.balance or bool(saved))
    else:
        print(tasks.describe(training), flush=True)
    card = _card(name, model, training, prepared, request.label)
    card = dataclasses.replace(card, transformers_config=tuning.transformers_config if tuning else None)
    _initialize(name, model, entry, shape)
    tasks.check_model(request, training, model, shape)
    if request.split_linears:
        distributed.split_linears(model)
    if request.sync_bn:
        _synchronise_batch_norms(name, model)

    notes = {
        "seed": request.seed,
        "recipe": request.recipe,
        "first_weights": tuning and tuning.checksum,
        "freeze": request.freeze,
        "keeps_head": tuning is not None and tuning.keeps_head,
        "label": request.label,
        "on_white": on_white,
        "val_fraction": val_fraction,
        "balance": request.balance,
        "max_train": request.max_train if val_fraction else None,  # from which `eval` finds the validation split
        "max_test": request.max_test if val_fraction else None,
    }
    if test is not None and is_classification:
        options = results.with_metrics(options, request.balance)
    outcome = run_training(
        model, batches, test_batches, options, loss=tasks.loss_for(training), card=card, extra_settings=notes
    )
    if distributed.world().rank == 0:
        sources.report_damage(batches, test_batches)
    scored = reporting.ScoredData.of(training, test, bool(val_fraction), prepared.test)
    reporting.report_on(name, model, scored, request, options)
    results.print_results(outcome, test, options)


def _synchronise_batch_norms(name: str, model: nn.Layer) -> None:
    nn.SyncBatchNorm.convert_sync_batchnorm(model)
    if not any(isinstance(layer, nn.SyncBatchNorm) for layer in model.sublayers().values()):
        raise ArgumentError(f"--sync-bn converts Lionet's batch norm layers, but {name} has none")


def _with_singa_defaults(request: TrainRequest, options: FitOptions) -> tuple[TrainRequest, FitOptions]:
    """SINGA's rate and decay are AlexNet's defaults for SGD."""
    optimizer, schedule = options.optimizer or "sgd", options.schedule or "singa"
    return (
        dataclasses.replace(request, model="alexnet", batch_size=request.batch_size or _SINGA_BATCH_SIZE),
        dataclasses.replace(options, default_epochs=_SINGA_EPOCHS, optimizer=optimizer, schedule=schedule),
    )


def _fine_tuning(request: TrainRequest, name: str, training: Labelled, *, may_keep_head: bool) -> _Tuning | None:
    if request.is_imported:
        return open_pretrained(request, name, training, may_keep_head)
    if request.fine_tunes:
        return FineTuning(name, request.weights, request.freeze, training.classes if may_keep_head else None)
    return None


def _count_classes(request: TrainRequest, training: Labelled) -> list[int]:
    """Count the samples of each class. A single class is rejected, since any model would score 100%."""
    if task_of(training) != "classification":
        return labels_of(training).sum(0).tolist() if task_of(training) == "multi-label" else []
    counts: list[int] = np.bincount(labels_of(training), minlength=training.num_classes).tolist()
    if max(counts) == len(training):
        only = training.classes[counts.index(len(training))]
        hint = "Give a folder for each class, or name the column of the labels with --label"
        raise DataError(
            f"all {len(training):,} training samples of {request.source} have the class {only!r}, and a classifier "
            f"needs two or more. {hint}{', or raise --max-train' if request.max_train else ''}."
        )
    return counts


def _loaders(
    request: TrainRequest, training: Labelled, test: Labelled | None, prepared: Preprocessing, mixes: bool
) -> tuple[data.Loader, data.Loader | None]:
    size, threads, skips = request.batch_size or BATCH_SIZE, request.loader_threads, request.skip_damaged
    sampler, mix = _balanced(training) if request.balance else None, augmentation.batch_mixes() if mixes else None
    batches = training_loader(
        training, size, sampler=sampler, transform=prepared.train, mix=mix, threads=threads, skip_damaged=skips
    )
    if test is None:
        return batches, None
    return batches, data.Loader(test, size, seed=0, transform=prepared.test, threads=threads, skip_damaged=skips)


def _balanced(training: Labelled) -> data.WeightedRandomSampler:
    """Draws every class equally often, in epochs of the usual length."""
    labels = labels_of(training)
    return data.WeightedRandomSampler(1 / np.bincount(labels)[labels])


def _print_summary(job: str, training: Labelled, test: Labelled | None, steps: str, options: FitOptions) -> None:
    tested, ranks = "none" if test is None else f"{len(test):,}", distributed.world().size
    parts = [f"{len(training):,} images, and {tested} to test on", steps, ranks > 1 and f"on {ranks} ranks"]
    print(f"training {job}: {'; '.join(part for part in parts if part)}", flush=True)
    if options.out is None:
        print("the model will not be saved; --out DIR keeps it", flush=True)
    elif not plots.can_plot():
        print(f"no curves are drawn without matplotlib. {extras.install_hint('plot')}", flush=True)


def _suggest_bfloat16(device: Device, options: FitOptions, is_resumed: bool) -> None:
    """A resumed run cannot change its precision."""
    target = device.backend.options.target if isinstance(device, CpuDevice) else None
    if target and target.is_faster_in_bfloat16 and options.precision == "float32" and not is_resumed:
        print(f"this processor has {target.bfloat16_unit}, so --precision bfloat16 should train faster", flush=True)


def _suggest_balance(classes: Sequence[str], counts: list[int], is_settled: bool) -> None:
    fewest, name = min((count, name) for count, name in zip(counts, classes, strict=True) if count)
    if max(counts) >= _IMBALANCE * fewest and not is_settled:
        print(
            f"{printable(name)} is rare, and may never be learnt; --balance draws all classes equally often", flush=True
        )


def _print_classes(classes: Sequence[str], counts: list[int], tuning: _Tuning | None) -> None:
    shown = [f"{printable(name)} ({count:,})" for name, count in zip(classes[:_MAX_LISTED], counts, strict=False)]
    if rest := counts[_MAX_LISTED:]:
        shown.append(f"and {len(rest):,} more ({min(rest):,} to {max(rest):,} each)")
    print(f"{len(classes):,} classes: {', '.join(shown)}", flush=True)
    if tuning is not None:
        print("the weights' last layer is kept" if tuning.keeps_head else "the last layer is new", flush=True)


def _card(name: str, model: nn.Layer, training: Labelled, prepared: Preprocessing, label: str | None) -> Card:
    """The first step fills in the shape of the input."""
    steps, arrays = stored_preprocessing(prepared.test, training)
    layers, columns = layer_settings(model), sources.columns_of(training)
    classes, on_white = training.classes, is_on_white(training)
    card = Card(name, len(classes), classes, layers, None, steps, arrays, columns, label)
    return dataclasses.replace(card, activation=tasks.activation_for(training), on_white=on_white)


def _initialize(name: str, model: nn.Layer, entry: ModelSpec, shape: tuple[int, ...]) -> None:
    if entry.initialize is None:
        return
    try:
        initialize_weights(model, np.zeros((1, *shape), np.float32))
    except ShapeError as error:
        error.message += f"; {name} cannot take inputs of shape {shape}. --image-size gives images another size."
        raise
    entry.initialize(model, entry.head)
