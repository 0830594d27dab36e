"""The training loop: epochs, evaluation, reports, and when to save a checkpoint."""

import contextlib
import dataclasses
import math
import sys
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from lionet._array import streams
from lionet._checkpoint.card import Card
from lionet._distributed.rank_keys import common_state
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, GradientError, ShapeError
from lionet._host.stopping import StopRequests
from lionet._training.architecture import Architecture
from lionet._training.batches import TrainingBatches
from lionet._training.checkpoint import Checkpoint, RandomState, RunState
from lionet._training.evaluation import Evaluator
from lionet._training.folder import resuming
from lionet._training.progress import MetricSums, Progress, Report
from lionet._training.step import TrainStep
from lionet._training.writer import RunWriter
from lionet.data import Loader

if TYPE_CHECKING:
    from lionet._training.group import TrainingGroup

_MIN_LOSS_SCALE = 2.0**-10  # gradients that overflow even so are not finite at any scale


class Trainer:
    """Every rank has one. Metrics count only once they are all-reduced, after each step or every few."""

    def __init__(
        self,
        group: "TrainingGroup",
        step: TrainStep,
        evaluator: Evaluator,
        batches: TrainingBatches,
        test: Loader | None,
        epochs: int,
        log_every: int | None,
        verbose: bool,
    ) -> None:
        self.group, self.step, self.evaluator, self.batches, self.test = group, step, evaluator, batches, test
        self.train = train = batches.loader
        self.epochs, self.log_every, self.verbose = epochs, log_every, verbose
        self.progress = Progress()
        self.reports: list[Report] = []
        self._first_epoch = train.epoch
        self._loaders = [train] if test is None else [train, test]
        self._architecture: Architecture | None = None  # on rank 0 of a run that saves
        self._has_stepped = False
        self._stops = StopRequests()
        self._writer: RunWriter | None = None
        self._local_sums = MetricSums()  # this rank's metrics since the last all-reduce
        self._is_stopping = False  # as the ranks have agreed
        if not group.is_single_process:
            group.set_random_state([streams.get_state()])

    def restore(self, found: Checkpoint | None) -> Card | None:
        """Resume from the checkpoint that rank 0 has found, if any, and return its card."""
        self._architecture = Architecture(self.step.model, self.step.optimizer) if self.group.is_rank_zero else None
        if self._architecture and found:
            self._architecture.require_same(found.run.architecture)
        checkpoint = self.group.broadcast("looks for a checkpoint", found and dataclasses.replace(found, states={}))
        if checkpoint is None:
            return None
        run = checkpoint.run
        self._require_reachable(run)
        for name, part in self.step.parts().items():
            self.group.scatter_state(part, found.states.get(name, {}) if found else {})
        self.group.set_random_state(run.random_states)
        for loader, seed in zip(self._loaders, run.loader_seeds, strict=True):
            loader.seed = seed
        self.progress, self.reports, self._first_epoch = run.progress, checkpoint.reports, run.first_epoch
        if self.verbose:
            self._announce_resume(run.settings.get("epochs"))
        return checkpoint.card

    def _require_reachable(self, run: RunState) -> None:
        """Refuse a checkpoint from a position that this run never reaches."""
        progress = run.progress
        begun = progress.epochs_done + (progress.position > 0)
        if begun > self.epochs:
            raise ArgumentError(f"it has got as far as epoch {begun}, so it cannot end after {self.epochs}")
        if not self.batches.reaches(progress.position) or len(run.loader_seeds) != len(self._loaders):
            raise DataError("its checkpoint is from a run on other data")

    def _announce_resume(self, epochs_before: object) -> None:
        if self.progress.epochs_done == self.epochs:
            print("the run has finished already", flush=True)
        else:
            change = "" if epochs_before == self.epochs else f", to {self.epochs} epochs in place of {epochs_before}"
            print(f"resuming after step {self.progress.step}{change}", flush=True)

    def run_epochs(self, writer: RunWriter | None) -> None:
        """Train for the epochs that are left, and save the model if there is a `writer`."""
        if writer is None:
            self._train()
            self._require_finite("model", {name: x.numpy() for name, x in self.step.model.state_dict().items()})
            return
        self._writer = writer
        writer.begin(self.reports)
        with self._stops:
            self._train()
            writer.save_model(common_state(self._finite_states()["model"]))
            self._all_reduce_metrics("waits for the model to be saved")
        writer.draw(self.reports)

    def _train(self) -> None:
        while self.progress.epochs_done < self.epochs:
            self._train_epoch()
            self.group.synchronize()
            progress = self.progress
            self._report(progress.report("epoch", progress.this_epoch, self._evaluate()))
            progress.epochs_done += 1
            progress.position, progress.this_epoch = 0, MetricSums()
            self._checkpoint_if(True)
            if self._writer is not None and progress.epochs_done < self.epochs:
                self._writer.draw(self.reports, only_if_stale=True)

    def _train_epoch(self) -> None:
        from lionet._host.bars import progress_bar  # slow to import

        progress, every = self.progress, self._writer and self._writer.checkpoint_every
        title = f"epoch {progress.epochs_done + 1}/{self.epochs}"
        bar = progress_bar(self.batches.steps, "step", title=title, done=progress.position, hidden=not self.verbose)
        batches = self.batches.of_epoch(self._first_epoch + progress.epochs_done, progress.position)
        with bar, contextlib.closing(batches):  # so that the loader's threads end with the loop
            asked_at = time.perf_counter()
            for position, x, y in batches:
                try:
                    self._take_step(x, y, load_seconds=time.perf_counter() - asked_at)
                except ShapeError:
                    if not self.batches.skip_failed(position, y):
                        raise
                    continue
                progress.position = position + 1
                is_reported = bool(self.log_every and progress.step % self.log_every == 0)
                ends_epoch = progress.position == self.batches.steps  # which saves anyway
                is_saved = bool(every and progress.step % every == 0 and not ends_epoch)
                if is_reported or is_saved or self.group.reduces_metrics_after(progress.step):
                    self._all_reduce_metrics(f"has taken step {progress.step}")
                if bar.update() and progress.this_epoch.samples:
                    bar.set_postfix_str(f"loss {progress.this_epoch.loss:.4f}", refresh=False)
                if is_reported and progress.unreported.samples:
                    bar.clear()
                    self._report(progress.report("step", progress.unreported))
                    progress.unreported = MetricSums()
                self._checkpoint_if(is_saved)
                asked_at = time.perf_counter()
        self._all_reduce_metrics(f"has finished epoch {progress.epochs_done + 1}")
        if not progress.this_epoch.samples:
            if self.train.skip_damaged:
                raise DataError("too many samples are damaged: no batch has two that are sound")
            raise DataError(f"the {type(self.train).__name__} gave no batch in epoch {progress.epochs_done + 1}")

    def _take_step(self, x: Any, y: Any, load_seconds: float) -> None:
        progress, start = self.progress, time.perf_counter()
        sums, progress.lr = self.step(x, y)
        sums.load_seconds, sums.compute_seconds = load_seconds, time.perf_counter() - start
        progress.step += 1
        self._local_sums.merge(sums)
        if self._writer is not None:
            self._writer.record_input_shape(x)
            if self._architecture and self._writer.folder and not self._has_stepped:
                with resuming(self._writer.folder.path):
                    self._architecture.complete()
        self._has_stepped = True

    def _all_reduce_metrics(self, doing: str) -> None:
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

    def _evaluate(self) -> MetricSums | None:
        if self.test is None:
            return None
        self.test.epoch, self.test.position = self.progress.epochs_done, 0
        before = streams.get_state()  # an interrupted evaluation is repeated from its start

        def between_batches() -> None:
            self._all_reduce_metrics("has evaluated a batch")
            self._checkpoint_if(False, before)

        sums = self.evaluator(
            self.test, between_batches, lambda own: self.group.all_reduce("has evaluated the test data", own)[0]
        )
        if not math.isfinite(sums.loss):
            raise self._diverged(f"the test loss is {sums.loss} after")
        return sums

    def _report(self, report: Report) -> None:
        self.reports.append(report)
        if self._writer is not None:
            self._writer.add_report(report)
        if self.verbose:
            print(report, flush=True)

    def _checkpoint_if(self, is_due: bool, random_state: dict[str, Any] | None = None) -> None:
        """A signal that is waiting makes a checkpoint due, and takes effect after it."""
        if self._writer is None or not (is_due or self._is_stopping):
            return
        writer, seeds = self._writer, [loader.seed for loader in self._loaders]
        first, *others = (RandomState(**each) for each in self.group.random_states(random_state or streams.get_state()))
        states, architecture = self._finite_states(), self._architecture.unchanged() if self._architecture else {}
        run = RunState(writer.settings, self.progress, seeds, self._first_epoch, first, others, architecture)
        path = writer.add_checkpoint(Checkpoint(writer.card, run, self.reports, states))
        self._all_reduce_metrics("waits for a checkpoint to be saved")
        if self._is_stopping:
            if self.verbose:
                with contextlib.suppress(OSError):  # Ctrl-C may have ended the reader of a pipe too
                    print(f"\nsaved {path}; --resume goes on from there", file=sys.stderr)
            self._is_stopping = False
            self._stops.deliver()

    def _finite_states(self) -> dict[str, dict[str, Array]]:
        """Those of all ranks, on rank 0."""
        states = {part: self.group.gather_state(holder) for part, holder in self.step.parts().items()}
        for part, state in states.items():
            self._require_finite(part, state)
        return states

    def _require_finite(self, part: str, state: dict[str, Array]) -> None:
        parameters = self.step.model.parameters()
        for name, array in state.items():
            may_be_infinite = part == "model" and name not in parameters and "running_" not in name  # as a mask is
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
