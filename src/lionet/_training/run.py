"""A training run: its epochs, its reports, and when it saves."""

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
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError, GradientError, ShapeError
from lionet._host.stopping import StopRequests
from lionet._training.architecture import Architecture
from lionet._training.batches import TrainingBatches
from lionet._training.checkpoint import Checkpoint
from lionet._training.folder import resuming
from lionet._training.output import Output
from lionet._training.progress import Progress, Report, Tally
from lionet._training.scoring import Scorer
from lionet._training.step import Step
from lionet.data import Loader

if TYPE_CHECKING:
    from lionet._training.group import TrainingGroup

_LEAST_LOSS_SCALE = 2.0**-10  # gradients that overflow even so are not finite at any scale


class Run:
    """Every rank has one. They *meet* after each step, or every few, and only then do their measurements count."""

    def __init__(
        self,
        group: "TrainingGroup",
        step: Step,
        scorer: Scorer,
        batches: TrainingBatches,
        test: Loader | None,
        epochs: int,
        log_every: int | None,
        verbose: bool,
    ) -> None:
        self.group, self.step, self.scorer, self.batches, self.test = group, step, scorer, batches, test
        self.train = train = batches.loader
        self.epochs, self.log_every, self.verbose = epochs, log_every, verbose
        self.progress = Progress()
        self.reports: list[Report] = []
        self._first_epoch = train.epoch
        self._loaders = [train] if test is None else [train, test]
        self._architecture: Architecture | None = None  # on rank 0 of a run that saves
        self._has_stepped = False
        self._stops = StopRequests()
        self._output: Output | None = None
        self._untold = Tally()  # what this rank has measured since the ranks last met
        self._is_stopping = False  # as the ranks have agreed
        if not group.is_single_process:
            group.set_random_state([streams.get_state()])

    def restore(self, found: Checkpoint | None) -> Card | None:
        """Go on from the checkpoint that rank 0 has found, if any, and give its card."""
        self._architecture = Architecture(self.step.model, self.step.optimizer) if self.group.is_rank_zero else None
        if self._architecture and found:
            self._architecture.require_same(found.architecture)
        checkpoint = self.group.broadcast("looks for a checkpoint", found and dataclasses.replace(found, states={}))
        if checkpoint is None:
            return None
        self._require_reachable(checkpoint)
        for name, part in self.step.parts().items():
            self.group.scatter_state(part, found.states.get(name, {}) if found else {})
        self.group.set_random_state(checkpoint.random_states)
        for loader, seed in zip(self._loaders, checkpoint.loader_seeds, strict=True):
            loader.seed = seed
        self.progress, self.reports, self._first_epoch = checkpoint.progress, checkpoint.reports, checkpoint.first_epoch
        if self.verbose:
            self._announce_resume(checkpoint.settings.get("epochs"))
        return checkpoint.card

    def _require_reachable(self, checkpoint: Checkpoint) -> None:
        """Refuse a checkpoint from a place that this run never passes."""
        progress = checkpoint.progress
        begun = progress.epochs_done + (progress.position > 0)
        if begun > self.epochs:
            raise ArgumentError(f"it has got as far as epoch {begun}, so it cannot end after {self.epochs}")
        if not self.batches.reaches(progress.position) or len(checkpoint.loader_seeds) != len(self._loaders):
            raise DataError("its checkpoint is from a run on other data")

    def _announce_resume(self, epochs_before: object) -> None:
        if self.progress.epochs_done == self.epochs:
            print("the run has finished already", flush=True)
        else:
            change = "" if epochs_before == self.epochs else f", to {self.epochs} epochs in place of {epochs_before}"
            print(f"resuming after step {self.progress.step}{change}", flush=True)

    def to_the_end(self, output: Output | None) -> None:
        """Train for the epochs that are left, and save the model if there is an `output`."""
        if output is None:
            self._train()
            self._require_finite("model", {name: x.numpy() for name, x in self.step.model.state_dict().items()})
            return
        self._output = output
        output.begin(self.reports)
        with self._stops:
            self._train()
            output.save_model(common_state(self._finite_states()["model"]))
            self._meet("waits for the model to be saved")
        output.draw(self.reports)

    def _train(self) -> None:
        while self.progress.epochs_done < self.epochs:
            self._train_epoch()
            self.group.synchronize()
            progress = self.progress
            self._report(progress.report("epoch", progress.this_epoch, self._score()))
            progress.epochs_done += 1
            progress.position, progress.this_epoch = 0, Tally()
            self._save_if(True)
            if self._output is not None and progress.epochs_done < self.epochs:
                self._output.draw(self.reports, only_if_stale=True)

    def _train_epoch(self) -> None:
        from lionet._host.bars import progress_bar  # slow to import

        progress, every = self.progress, self._output and self._output.checkpoint_every
        title = f"epoch {progress.epochs_done + 1}/{self.epochs}"
        bar = progress_bar(self.batches.steps, "step", title=title, done=progress.position, hidden=not self.verbose)
        batches = self.batches.of_epoch(self._first_epoch + progress.epochs_done, progress.position)
        with bar, contextlib.closing(batches):  # so that the loader's threads end with the loop
            asked_at = time.perf_counter()
            for position, x, y in batches:
                try:
                    self._take_step(x, y, load_seconds=time.perf_counter() - asked_at)
                except ShapeError:
                    if not self.batches.give_up_on(position, y):
                        raise
                    continue
                progress.position = position + 1
                is_reported = bool(self.log_every and progress.step % self.log_every == 0)
                ends_epoch = progress.position == self.batches.steps  # which saves anyway
                is_saved = bool(every and progress.step % every == 0 and not ends_epoch)
                if is_reported or is_saved or self.group.reduces_metrics_after(progress.step):
                    self._meet(f"has taken step {progress.step}")
                if bar.update() and progress.this_epoch.samples:
                    bar.set_postfix_str(f"loss {progress.this_epoch.loss:.4f}", refresh=False)
                if is_reported and progress.unreported.samples:
                    bar.clear()
                    self._report(progress.report("step", progress.unreported))
                    progress.unreported = Tally()
                self._save_if(is_saved)
                asked_at = time.perf_counter()
        self._meet(f"has finished epoch {progress.epochs_done + 1}")
        if not progress.this_epoch.samples:
            if self.train.skip_damaged:
                raise DataError("too many samples are damaged: no batch has two that are sound")
            raise DataError(f"the {type(self.train).__name__} gave no batch in epoch {progress.epochs_done + 1}")

    def _take_step(self, x: Any, y: Any, load_seconds: float) -> None:
        progress, start = self.progress, time.perf_counter()
        outcome, progress.lr = self.step(x, y)
        compute_seconds = time.perf_counter() - start
        progress.step += 1
        self._untold.add(outcome, load_seconds, compute_seconds)
        if self._output is not None:
            self._output.note_input(x)
            if self._architecture and self._output.folder and not self._has_stepped:
                with resuming(self._output.folder.path):
                    self._architecture.complete()
        self._has_stepped = True

    def _meet(self, doing: str) -> None:
        """Add up what the ranks have measured, and agree on whether a signal has come."""
        tally, signal = self.group.all_reduce_metrics(doing, self._untold, self._stops.pending)
        self._untold = Tally()
        if not math.isfinite(tally.summed_loss):
            raise self._diverged(f"the loss is {tally.loss} at")
        if self.step.scaler is not None and self.step.scaler.scale.item() < _LEAST_LOSS_SCALE:
            raise self._diverged("the gradients are not finite at any loss scale at")
        self.progress.this_epoch.merge(tally)
        self.progress.unreported.merge(tally)
        self._is_stopping = signal is not None
        self._stops.pending = self._stops.pending or signal

    def _score(self) -> Tally | None:
        if self.test is None:
            return None
        self.test.epoch, self.test.position = self.progress.epochs_done, 0
        before = streams.get_state()  # a test that is broken off is repeated whole

        def between_batches() -> None:
            self._meet("has scored a batch")
            self._save_if(False, before)

        tally = self.scorer(
            self.test, between_batches, lambda own: self.group.all_reduce_metrics("has scored the test", own)[0]
        )
        if not math.isfinite(tally.loss):
            raise self._diverged(f"the test loss is {tally.loss} after")
        return tally

    def _report(self, report: Report) -> None:
        self.reports.append(report)
        if self._output is not None:
            self._output.add_report(report)
        if self.verbose:
            print(report, flush=True)

    def _save_if(self, is_due: bool, random_state: dict[str, Any] | None = None) -> None:
        """A signal that is waiting makes a checkpoint due, and takes effect after it."""
        if self._output is None or not (is_due or self._is_stopping):
            return
        checkpoint = Checkpoint(
            self._output.card,
            self._output.settings,
            self.progress,
            self.reports,
            self.group.random_states(random_state or streams.get_state()),
            [loader.seed for loader in self._loaders],
            self._first_epoch,
            self._finite_states(),
            self._architecture.unchanged() if self._architecture else {},
        )
        path = self._output.add_checkpoint(checkpoint)
        self._meet("waits for a checkpoint to be saved")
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
            is_sound = ~np.isnan(array) if may_be_infinite else np.isfinite(array)
            if not is_sound.all():
                raise self._diverged(f"the {part}'s {name} is not finite after")

    def _diverged(self, finding: str) -> GradientError:
        epoch = -(-self.progress.step // self.batches.steps)
        last = self._output and self._output.last_checkpoint()
        return GradientError(
            f"{finding} step {self.progress.step} (epoch {epoch}), so training stopped. "
            + (f"The last good checkpoint is {last}. " if last else "")
            + "Lower the learning rate, or look for NaN in the data."
        )
