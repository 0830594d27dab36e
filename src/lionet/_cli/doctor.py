"""`lionet doctor`."""

import sys

import click


@click.command("doctor")
@click.option("--device", metavar="NAME", help="The device to check.  [default: LIONET_DEVICE, or cpu]")
@click.option("--all", "everything", is_flag=True, help="Check every sample of every op in every type.")
def doctor(device: str | None, everything: bool) -> None:
    """Describe this machine, and check a device against NumPy.

    It runs every op, and trains a small network. The status is 1 if anything disagrees.
    """
    from lionet._tools.doctor.report import examine  # which loads every device, too slow for `lionet --help`

    sys.exit(0 if examine(device, everything=everything) else 1)
