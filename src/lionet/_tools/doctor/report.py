"""Runs the checks of `lionet doctor`, and prints its report."""

from collections.abc import Callable

from lionet._engine.core.device import Device, count_devices, get_device
from lionet._engine.devices.gpu.device import GpuDevice
from lionet._host import settings
from lionet._host.bars import progress_bar
from lionet._host.errors import LionetError
from lionet._tools.doctor import attention, cases, machine, op_table, training

MAX_ERRORS_SHOWN = 20
_CHECKS = (  # beyond the op table: a heading, the check, and what its passing means
    ("Attention", attention.check, "its gradients agree, with a mask and dropout"),
    ("Training", training.check, "a small network has the reference's losses, and a bad label changes nothing"),
)


def examine(name: str | None, *, everything: bool) -> bool:
    """Print what the machine has, check one device, and tell whether it passed."""
    for heading, text in machine.findings():
        _print_row(heading, text)
    device = get_device(name)
    print(f"\nChecking {device} against NumPy")
    passed = all([_check_ops(device, everything), *(_run_check(device, *each) for each in _CHECKS)])
    if isinstance(device, GpuDevice):
        _print_row("Vendor", _vendor_paths(device))
    print(f"\n{device} {'passed' if passed else 'FAILED'}.")
    if name is None and not isinstance(device, GpuDevice):
        for kind in filter(count_devices, ("cuda", "opencl")):
            print(f"To check {kind}:0 too, run: lionet doctor --device {kind}")
    return passed


def _print_row(heading: str, text: str) -> None:
    print(f"{heading:10} {text}".replace("\n", "\n" + " " * 11), flush=True)


def _check_ops(device: Device, everything: bool) -> bool:
    chosen = [*cases.table_cases(everything=everything), *cases.large_cases()]
    outcomes = []
    with progress_bar(len(chosen), "case") as bar:
        for outcome in op_table.check(device, chosen):
            outcomes.append(outcome)
            bar.update()
    errors = [f"{each.case} {each.error}" for each in outcomes if each.error]
    ops = {type(case.op) for case in chosen}
    summary = f"{len(chosen) - len(errors)} of {len(chosen)} cases of {len(ops)} ops agree"
    _print_row("Ops", "\n".join([summary, *errors[:MAX_ERRORS_SHOWN]]))
    in_numpy = [each.case for each in outcomes if each.ran_in_numpy and all(0 not in x.shape for x in each.case.inputs)]
    if in_numpy and device != "reference":
        _print_row("In NumPy", ", ".join(sorted({case.op.name for case in in_numpy})))
    return not errors


def _run_check(device: Device, heading: str, check: Callable[[Device], str], success: str) -> bool:
    try:
        error = check(device)
    except LionetError as raised:
        error = raised.message
    _print_row(heading, error or success)
    return not error


def _vendor_paths(device: GpuDevice) -> str:
    if not settings.vendor_paths():
        return "none, since LIONET_VENDOR is off"
    vendors = device.vendors
    lines = [f"{name}: agrees with the generated kernels" for name in sorted(vendors.verified)]
    lines += [f"{name}: disabled, as {reason}" for name, reason in vendors.failures.items()]
    return "\n".join(lines) or "none"
