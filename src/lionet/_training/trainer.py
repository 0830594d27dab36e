"""The training loop: epochs, evaluation, reports, and when to save a checkpoint."""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from lionet._array import streams
from lionet._checkpoint.card import Card
from lionet._data.loading.loader import has_reproducible_order
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, GradientError, ShapeError
from lionet._host.stopping import StopRequests
from lionet._layers.modes import start_training
from lionet._optim.base import state_of
from lionet._training.architecture import Architecture
from lionet._training.batches import TrainingBatches
from lionet._training.callbacks import Callback, CallbackList, CallbackStates, Run
from lionet._training.checkpoint import Checkpoint, RandomState, RunState, scored_weights
from lionet._training.folder import resuming
from lionet._training.iterables import IterableLoader, name_of
from lionet._training.options import FitOptions
from lionet._training.progress import MetricSums, Progress, Report
from lionet._training.step import TrainStep
from lionet._training.tester import Tester
from lionet._training.writer import RunWriter

if TYPE_CHECKING:
    from lionet._training.group import TrainingGroup

LOG_EVERY = 100
LONG_EPOCH = 1000  # batches; a shorter epoch reports only at its end, unless asked

_MIN_LOSS_SCALE = 2.0**-10  # gradients that overflow even so are not finite at any scale
_FOREIGN_ORDER = (
    "The weights and the optimiser are as they were, but the order and the augmentation of the batches are the {}'s "
    "own. The result equals an uninterrupted run's only if those depend on nothing but the epoch."
)
_FOREIGN_SAMPLER = (
    "The sampler is not a data.Sampler, so the result equals an uninterrupted run's only if its order depends on "
    "nothing but the epoch."
)


class Trainer:
    """Every rank has one. Metrics count only once they are all-reduced, after each step or every few."""

    def __init__(
        self,
        group: "TrainingGroup",
        step: TrainStep,
        batches: TrainingBatches,
        tester: Tester | None,
        callbacks: CallbackList,
        options: FitOptions,
        verbose: bool,
    ) -> None:
        self.group, self.step, self.batches, self.tester, self.callbacks = group, step, batches, tester, callbacks
        self.train = train = batches.loader
        self.options, self.epochs, self.verbose = options, options.total_epochs, verbose
        self.log_every = options.log_every or (LOG_EVERY if len(train) > LONG_EPOCH else None)
        self.progress = Progress()
        self.reports: list[Report] = []
        self._first_epoch = train.epoch
        self._loaders = [train] if tester is None else [train, tester.loader]
        self._architecture: Architecture | None = None  # on rank 0 of a run that saves
        self._changes: dict[str, str] = {}  # that callbacks have made to the model's or the optimiser's settings
        self._has_stepped = False
        self._stops = StopRequests()
        self._writer: RunWriter | None = None
        self._local_sums = MetricSums()  # this rank's metrics since the last all-reduce
        self._run = Run(step.model, step.optimizer, group.is_rank_zero)
        self._is_stopping = False  # as the ranks have agreed
        if not group.is_single_process:
            group.set_random_state([streams.get_state()])

    @property
    def epoch_reports(self) -> list[Report]:
        return [report for report in self.reports if report.kind == "epoch"]

    def restore(self, found: Checkpoint | None) -> Card | None:
        """Resume from the checkpoint that rank 0 has found, if any, and return its card."""
        self._architecture = Architecture(self.step.model, self.step.optimizer) if self.group.is_rank_zero else None
        if self._architecture and found:
            self._architecture.require_same(found.run.architecture)
        checkpoint = self.group.broadcast_checkpoint(found)
        if checkpoint is None:
            return None
        run = checkpoint.run
        self._require_reachable(run)
        self._load_states(found.states if found else {}, run)
        self.group.set_random_state(run.random_states)
        for loader, seed in zip(self._loaders, run.loader_seeds, strict=True):
            loader.seed = seed
        self.progress, self.reports, self._first_epoch = run.progress, checkpoint.reports, run.first_epoch
        self._run.reports, self._changes = self.epoch_reports, run.changes
        if (run.settings.get("epochs"), run.settings.get("patience")) != (self.epochs, self.options.patience):
            self.progress.stop_reason = None  # a run that stopped early is to go on
            if self.tester and not self.progress.position:
                self.tester.monitor.check_patience(self.progress)
        self._announce_resume(run.settings.get("epochs"))
        return checkpoint.card

    def _load_states(self, states: dict[str, dict[str, Any]], run: RunState) -> None:
        if self.step.average is not None:
            self.group.scatter_state(self.step.model, states.get("average", {}))
            self.step.average.adopt()
        for name, part in self.step.parts().items():
            self.group.scatter_state(part, states.get(name, {}))
        arrays = {key: tensor.numpy() for key, tensor in states.get("callbacks", {}).items()}
        self.callbacks.load(CallbackStates(run.callbacks, self.group.broadcast("loads the callbacks", arrays)))

    def _require_reachable(self, run: RunState) -> None:
        """Refuse a checkpoint from a position that this run never reaches."""
        progress = run.progress
        begun = progress.epochs_done + (progress.position > 0)
        if begun > self.epochs:
            raise ArgumentError(f"it has got as far as epoch {begun}, so it cannot end after {self.epochs}")
        if not self.batches.reaches(progress.position) or len(run.loader_seeds) != len(self._loaders):
            raise DataError("its checkpoint is from a run on other data")

    def _announce_resume(self, epochs_before: object) -> None:
        if self.progress.has_finished(self.epochs):
            self._say("the run has finished already")
            return
        change = "" if epochs_before == self.epochs else f", to {self.epochs} epochs in place of {epochs_before}"
        self._say(f"resuming after step {self.progress.step}{change}")
        if isinstance(self.train, IterableLoader) and self.group.is_rank_zero:
            print(_FOREIGN_ORDER.format(self.train.name), file=sys.stderr)
        elif not has_reproducible_order(self.train) and self.group.is_rank_zero:
            print(_FOREIGN_SAMPLER, file=sys.stderr)

    def _say(self, line: object) -> None:
        if self.verbose:
            print(line, flush=True)

    def run_epochs(self, writer: RunWriter | None) -> None:
        """Train for the epochs that are left, and save the model if there is a `writer`."""
        if writer is None:
            self._train()
            self._require_finite("model", {name: x.numpy() for name, x in self.step.model.state_dict().items()})
        else:
            self._train_and_save(writer)
        if self.step.average is not None:
            self.step.average.swap(averaged=True)

    def _train_and_save(self, writer: RunWriter) -> None:
        self._writer = writer
        self.callbacks.states()  # what cannot be saved should not wait for the first checkpoint
        writer.begin(self.reports)
        with self._stops:
            for name in writer.epoch_files(self.progress):  # a kill may have come between them and their checkpoint
                writer.save_model(scored_weights(self._finite_states()), name)
            self._train()
            writer.save_model(scored_weights(self._finite_states()))
            self._all_reduce_metrics("waits for the model to be saved")
        writer.draw(self.reports)

    def _train(self) -> None:
        progress = self.progress
        if not progress.has_finished(self.epochs):
            self._start_callbacks()
        while not progress.has_finished(self.epochs):
            if progress.stop_reason is None:
                self._train_epoch()
            self._finish_epoch()
            self._checkpoint_if(True)
            if self._writer is not None and not progress.has_finished(self.epochs):
                self._writer.draw(self.reports, only_if_stale=True)
        if progress.stop_reason is not None:
            self._say(f"stopped in epoch {progress.epochs_done}, since {progress.stop_reason}")

    def _start_callbacks(self) -> None:
        self._notify(lambda callback: callback.on_start(self._run))
        if self._architecture and self._changes and self._writer and self._writer.folder:
            with resuming(self._writer.folder.path):
                self._architecture.require_changed(self._changes)

    def _record_changes(self) -> None:
        """Not during an evaluation, which changes the modes itself."""
        if self._architecture and any(isinstance(each, Callback) for each in self.options.callbacks):
            self._changes = self._architecture.changed()

    def _train_epoch(self) -> None:
        from lionet._host.bars import progress_bar  # slow to import

        progress = self.progress
        title, done = f"epoch {progress.epochs_done + 1}/{self.epochs}", progress.position // self.options.accumulate
        bar = progress_bar(self.batches.steps, "step", title=title, done=done, hidden=not self.verbose)
        batches = self.batches.of_epoch(self._first_epoch + progress.epochs_done, progress.position)
        with bar, contextlib.closing(batches):  # so that the loader's threads end with the loop
            asked_at = time.perf_counter()
            for position, x, y in batches:
                try:
                    self._take_batch(x, y, load_seconds=time.perf_counter() - asked_at)
                except ShapeError:
                    if not self.batches.skip_failed(position, y):
                        raise
                    continue
                progress.position = position + 1
                if self.step.is_complete:
                    self._finish_step(bar)
                if progress.stop_reason is not None:
                    break
                asked_at = time.perf_counter()
            if self.step.batches:
                self._finish_step(bar)
        self._all_reduce_metrics(f"has finished epoch {progress.epochs_done + 1}")
        if not progress.this_epoch.samples:
            if self.train.skip_damaged:
                raise DataError("too many samples are damaged: no batch has two that are sound")
            raise DataError(f"the {name_of(self.train)} gave no batch in epoch {progress.epochs_done + 1}")

    def _take_batch(self, x: Any, y: Any, load_seconds: float) -> None:
        start = time.perf_counter()
        sums = self.step(x, y, self.progress.step + 1)
        sums.load_seconds, sums.compute_seconds = load_seconds, time.perf_counter() - start
        self._local_sums.merge(sums)
        if self._writer is not None:
            self._writer.record_input_shape(x)
            if self._architecture and self._writer.folder and not self._has_stepped:
                with resuming(self._writer.folder.path):
                    self._architecture.complete()
        self._has_stepped = True

    def _finish_step(self, bar: Any) -> None:
        """Reports, callbacks and checkpoints come only here, so none of them sees a part of an accumulated step."""
        progress, start = self.progress, time.perf_counter()
        progress.step += 1
        progress.lr = self.step.finish(progress.step)
        self._local_sums.compute_seconds += time.perf_counter() - start
        every, callbacks = self.options.checkpoint_every, self.callbacks.by_name.values()
        is_reported = bool(self.log_every and progress.step % self.log_every == 0)
        ends_epoch = progress.position == self.batches.count  # which saves anyway
        is_saved = bool(every and progress.step % every == 0 and not ends_epoch)
        if is_reported or is_saved or callbacks or self.group.reduces_metrics_after(progress.step):
            progress.loss = self._all_reduce_metrics(f"has taken step {progress.step}").loss
        if bar.update() and progress.this_epoch.samples:
            bar.set_postfix_str(f"loss {progress.this_epoch.loss:.4f}", refresh=False)
        if is_reported and progress.unreported.samples:
            bar.clear()
            self._report(progress.report("step", progress.unreported))
            progress.unreported = MetricSums()
        self._notify(lambda callback: callback.on_step(self._run))
        self._checkpoint_if(is_saved)

    def _finish_epoch(self) -> None:
        progress = self.progress
        self.group.synchronize()
        with self.step.weights(averaged=True):
            if self.step.average is not None and not self.group.is_single_process:
                self.group.synchronize()  # each rank has averaged statistics of its own
                self.step.average.adopt()
            report = progress.report("epoch", progress.this_epoch, *self._test())
            self._report(report)
            self._run.reports = self.epoch_reports
            self._notify(lambda callback: callback.on_epoch(self._run, report))
        progress.epochs_done += 1
        progress.position, progress.this_epoch = 0, MetricSums()
        if self.tester is not None:
            self.tester.monitor.review(progress, self.epoch_reports)

    def _notify(self, call: Callable[[Callback], None]) -> None:
        if not self.callbacks.by_name:
            return
        progress, run = self.progress, self._run
        run.epoch, run.step, run.loss = progress.epochs_done + 1, progress.step, progress.loss
        schedule = state_of(run.optimizer).schedule
        for callback in self.callbacks.by_name.values():
            call(callback)
        if not run.model.training:  # a callback has evaluated it
            start_training(run.model)
        if self._writer is not None and state_of(run.optimizer).schedule is not schedule:
            raise ArgumentError(
                "a callback has replaced the schedule of the learning rate, which a resumed run would not repeat. To "
                "set lr in a callback, pass schedule='constant' or an optimiser whose lr is a number, and set numbers."
            )
        if any(self.group.all_gather("has run its callbacks", run.is_stopping)):
            progress.stop_reason = "a callback asked for it"

    def _all_reduce_metrics(self, doing: str) -> MetricSums:
        """Sum the ranks' metrics, and agree on whether a signal has arrived."""
        sums, signal = self.group.all_reduce(doing, self._local_sums, self._stops.pending)
        self._local_sums = MetricSums()
        if not math.isfinite(sums.summed_loss):
            raise self._diverged(f"the loss is {sums.loss} at")
        if self.step.scaler is not None and self.step.scaler.scale.item() < _MIN_LOSS_SCALE:
            raise self._diverged("the gradients are not finite at any loss scale at")
        self.progress.this_epoch.merge(sums)
        self.progress.unreported.merge(sums)
        self._is_stopping = signal is not None
        self._stops.pending = self._stops.pending or signal
        return sums

    def _test(self) -> tuple[MetricSums | None, dict[str, Any]]:
        if self.tester is None:
            return None, {}
        before = streams.get_state()  # an interrupted evaluation is repeated from its start
        self._record_changes()

        def between_batches() -> None:
            self._all_reduce_metrics("has evaluated a batch")
            self._checkpoint_if(False, before)

        sums = self.tester.run(self.progress.epochs_done, between_batches)
        if not math.isfinite(sums.loss):
            raise self._diverged(f"the test loss is {sums.loss} after")
        return sums, self.tester.scores()

    def _report(self, report: Report) -> None:
        self.reports.append(report)
        if self._writer is not None:
            self._writer.add_report(report)
        self._say(report)

    def _checkpoint_if(self, is_due: bool, random_state: dict[str, Any] | None = None) -> None:
        """A signal that is waiting makes a checkpoint due, and takes effect after it.

        During an evaluation, `random_state` is that from before it.
        """
        if self._writer is None or not (is_due or self._is_stopping):
            return
        writer, seeds = self._writer, [loader.seed for loader in self._loaders]
        first, *others = (RandomState(**each) for each in self.group.random_states(random_state or streams.get_state()))
        states, architecture = self._finite_states(), self._architecture.unchanged() if self._architecture else {}
        if random_state is None:
            self._record_changes()
        values, arrays = self.callbacks.states()
        run = RunState(
            writer.settings, self.progress, seeds, self._first_epoch, first, others, architecture, values, self._changes
        )
        path = writer.add_checkpoint(Checkpoint(writer.card, run, self.reports, states | {"callbacks": arrays}))
        for name in writer.epoch_files(self.progress):
            writer.save_model(scored_weights(states), name)
        self._all_reduce_metrics("waits for a checkpoint to be saved")
        if self._is_stopping:
            if self.verbose:
                with contextlib.suppress(OSError):  # Ctrl-C may have ended the reader of a pipe too
                    print(f"\nsaved {path}; --resume goes on from there", file=sys.stderr)
            self._is_stopping = False
            self._stops.deliver()

    def _finite_states(self) -> dict[str, dict[str, Array]]:
        """Those of all ranks, on rank 0."""
        with self.step.weights(averaged=False):
            states = {part: self.group.gather_state(holder) for part, holder in self.step.parts().items()}
        if self.step.average is not None:
            with self.step.weights(averaged=True):
                states["average"] = self.group.gather_state(self.step.model)
        for part, state in states.items():
            self._require_finite(part, state)
        return states

    def _require_finite(self, part: str, state: dict[str, Array]) -> None:
        parameters = self.step.model.parameters()
        for name, array in state.items():
            # A buffer may hold infinities, as an attention mask does.
            may_be_infinite = part in ("model", "average") and name not in parameters and "running_" not in name
            is_valid = ~np.isnan(array) if may_be_infinite else np.isfinite(array)
            if not is_valid.all():
                raise self._diverged(f"the {part}'s {name} is not finite after")

    def _diverged(self, finding: str) -> GradientError:
        epoch = -(-self.progress.step // self.batches.steps)
        last = self._writer and self._writer.last_checkpoint()
        return GradientError(
            f"{finding} step {self.progress.step} (epoch {epoch}), so training stopped. "
            + (f"The last good checkpoint is {last}. " if last else "")
            + "Lower the learning rate, or look for NaN in the data."
        )
