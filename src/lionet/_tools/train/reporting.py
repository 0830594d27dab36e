"""The report that `lionet train` writes at its end."""

import sys
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lionet import data, nn
from lionet._data.datasets import task_of
from lionet._distributed.job import process_group
from lionet._distributed.sharding import local_slice
from lionet._host.errors import LionetError
from lionet._tools.printing import printable
from lionet._tools.report import write_report
from lionet._tools.scores import Scoring, Tally
from lionet._tools.sources import Labelled
from lionet._tools.train import results, tasks
from lionet._tools.train.request import TrainRequest
from lionet._training.defaults import BATCH_SIZE
from lionet._training.folder import REPORT
from lionet._training.options import FitOptions
from lionet.data.transforms import Compose


class ScoredData(NamedTuple):
    dataset: Labelled
    split: str
    transform: Compose | None

    @classmethod
    def of(cls, training: Labelled, test: Labelled | None, is_held_out: bool, transform: Compose | None) -> Self:
        if test is None:
            return cls(training, "training", transform)
        return cls(test, "validation" if is_held_out else "test", transform)


def report_on(name: str, model: nn.Layer, scored: ScoredData, request: TrainRequest, options: FitOptions) -> None:
    """Write the final model's report. Name its weakest classes too, unless the run has logged their recall.

    All ranks score, and rank 0 writes. The run is complete by now, so whatever goes wrong is only a warning.
    """
    task, group = task_of(scored.dataset), process_group()
    has_logged_recall = task == "classification" and scored.split != "training"
    if options.out is None and has_logged_recall:
        return
    scoring = Scoring(name, task, scored.dataset.classes, tasks.activation_for(scored.dataset))
    tally: dict[str, Any] | str | None
    try:
        own = _tally_own_part(scoring, model, scored, request, options.graph)
        tally = own and own.as_plain_data()
    except Exception as error:
        tally = _cause(error)
    gathered = [tally] if group.size == 1 else group.all_gather("has scored the final model", tally)
    if group.rank:
        return
    try:
        if causes := [each for each in gathered if isinstance(each, str)]:
            raise LionetError(causes[0])
        tallies = [Tally.from_plain_data(**each) for each in gathered if isinstance(each, dict)]
        scores = scoring.scores(tallies[:1] if request.split_linears else tallies)
        if not has_logged_recall:
            title = "lowest training recall" if scored.split == "training" else "lowest recall"
            results.print_weakest(title, ((each.recall or 0, each.samples, each.label) for each in scores.per_class))
        if options.out is not None:
            run, described = Path(options.out).expanduser(), f"the {scored.split} split of {request.source}"
            write_report(run / REPORT, name, described, scores, scored.dataset, run)
            print(f"wrote {Path(options.out) / REPORT}")
    except Exception as error:
        print(f"the run is complete, but its report failed: {printable(_cause(error))}", file=sys.stderr)


def _tally_own_part(
    scoring: Scoring, model: nn.Layer, scored: ScoredData, request: TrainRequest, graph: bool
) -> Tally | None:
    """A model that is split over the ranks needs them all for each batch, so then each takes every sample."""
    group, indices = process_group(), np.arange(len(scored.dataset))
    own = indices if request.split_linears else indices[local_slice(len(indices), group.rank, group.size)]
    if not len(own):
        return None
    loader = data.Loader(
        data.Subset(scored.dataset, own),
        max((request.batch_size or BATCH_SIZE) // group.size, 1),
        seed=0,
        transform=scored.transform,
        threads=request.loader_threads,
        skip_damaged=True,
        shard=False,
    )
    return scoring.tally(model, loader, graph, first=int(own[0]))


def _cause(error: Exception) -> str:
    return error.message if isinstance(error, LionetError) else repr(error)
