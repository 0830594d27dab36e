"""`lionet bench`."""

from typing import Any

import click

from lionet import distributed
from lionet._cli.launching import exchange_option, launch_options
from lionet._cli.parameters import COUNT, POSITIVE, byte_size, new_file
from lionet._host import settings
from lionet._tools.bench import report, scaling, workloads
from lionet._tools.bench.measure import PEERS, BenchOptions, measure
from lionet._tools.launch import LaunchOptions, as_rank

_PRECISIONS = click.Choice(workloads.PRECISIONS, case_sensitive=False)


@click.command(epilog=f"\b\nWorkloads, all of them by default:\n{' '.join(workloads.WORKLOADS)}")
@click.argument("names", metavar="[WORKLOAD]...", nargs=-1)
@click.option("--vs", "peer", type=click.Choice(list(PEERS)), help="Compare with another framework.")
@click.option("--precision", type=_PRECISIONS, default="float32", show_default=True, help="bfloat16 uses autocast.")
@click.option("--no-graph", "eager", is_flag=True, help="Run Lionet's step without compiling it.")
@click.option("--batch-size", type=COUNT, help="Override the workload's batch size.")
@click.option("--image-size", type=COUNT, help="Override the workload's image height and width.")
@click.option("--memory-limit", type=byte_size, metavar="SIZE", help="For the tensors of a step, like 900MB.")
@click.option("--threads", type=click.IntRange(1, settings.MAX_THREADS), help="Per framework.  [default: cores]")
@click.option("--seconds", type=POSITIVE, default=BenchOptions.seconds, show_default=True, help="Time per workload.")
@click.option("--rounds", type=COUNT, help="Time this many rounds, instead of --seconds.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--profile", is_flag=True, help="Show the time of each kernel.")
@click.option("--trace", type=new_file, metavar="FILE", help="Write the profile as a Chrome trace.")
@click.option("--dot", type=new_file, metavar="FILE", help="Write the captured graph in Graphviz's DOT format.")
@launch_options
@exchange_option
def bench(launch: LaunchOptions, exchange: str | None, names: tuple[str, ...], as_json: bool, **choices: Any) -> None:
    """Measure throughput, first-step time and peak memory.

    With -n, measure the scaling of data-parallel training. The workload's batch is each rank's local batch.
    """
    batch_size, image_size, threads = map(choices.pop, ("batch_size", "image_size", "threads"))
    with as_rank(launch, threads=threads):
        options = BenchOptions(threads or settings.threads(), **choices)
        chosen = [workload.resized(batch_size, image_size) for workload in workloads.choose(names, options.peer)]
        if distributed.world().size > 1 or exchange is not None:
            chosen = [workload for workload in chosen if workload.training or names]
            click.echo(scaling.measure_all(chosen, options, exchange or "plain", as_json))
        else:
            _in_one_process(chosen, options, as_json)


def _in_one_process(chosen: list[workloads.Workload], options: BenchOptions, as_json: bool) -> None:
    if len(chosen) > 1 and (options.trace or options.dot):
        raise click.UsageError("--trace and --dot write one file, so name one workload")
    if as_json:
        click.echo(report.as_json([measure(workload, options) for workload in chosen], options))
        return
    click.echo(report.heading(options))
    for workload in chosen:
        click.echo(f"\n{report.as_text(measure(workload, options))}")
