"""Check Lionet on a GPU and time it beside PyTorch, within eight minutes. It needs no installation and no network.

Each check runs in a process of its own with a share of the time, so the others go on if it fails, crashes or hangs.
Packages that the machine lacks are taken from the wheels in scripts/wheels, for this run only.
"""

import argparse
import importlib.metadata
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

try:
    from packaging.requirements import Requirement
except ImportError:
    from pip._vendor.packaging.requirements import Requirement

SCRIPTS = Path(__file__).resolve().parent
CHECKS = SCRIPTS / "gpu_checks.py"
SHARES = {  # of the time. What a check leaves goes to those after it
    "doctor": 22,
    "training": 6,
    "resnet50:pytorch": 10,
    "resnet50:float32": 14,
    "resnet50:bfloat16": 14,
    "encoder:pytorch": 5,
    "encoder:float32": 7,
    "encoder:bfloat16": 7,
    "cpu-scaling": 15,
}
# The dependencies that the checks import. NVIDIA's libraries are not listed, since they may be the system's.
CORE_PACKAGES = {"llvmlite", "ml_dtypes", "numpy", "safetensors", "tqdm"}
CUDA_PACKAGES = {"cuda-bindings", "cuda-pathfinder"}
RESULT_WIDTH = 80


class Outcome(NamedTuple):
    name: str
    status: str
    seconds: float
    result: str


def unmet_requirements(device: str) -> list[Requirement]:
    project = tomllib.loads((SCRIPTS.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = CORE_PACKAGES | CUDA_PACKAGES if device.startswith("cuda") else CORE_PACKAGES
    listed = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["cuda"]])
    return [each for each in listed if each.name in wanted and not is_met(each)]


def is_met(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False


def install(requirement: Requirement, wheels: Path, target: Path) -> bool:
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--upgrade"]
    command = [*pip, "--find-links", wheels, "--target", target, str(requirement)]
    return wheels.is_dir() and subprocess.run(command, capture_output=True).returncode == 0


def download_hint(missing: list[Requirement]) -> str:
    glibc = range(17, int(platform.libc_ver()[1].partition(".")[2] or 28) + 1)
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in (24, 27, 28, 34) if minor in glibc)]
    command = ["pip", "download", "--no-deps", "--only-binary=:all:", "-d", "scripts/wheels"]
    command += [f"--python-version={platform.python_version()}"]
    command += [f"--platform={tag}_{platform.machine()}" for tag in tags]
    return (
        f"Missing, or of another version: {', '.join(each.name for each in missing)}. Run this in the checkout on a "
        f"machine with a network, and bring that folder along:\n  {shlex.join([*command, *map(str, missing)])}"
    )


def run_check(name: str, seconds: float, options: list[str], folder: Path, environment: dict[str, str]) -> Outcome:
    """A check's result is the last line that it prints, or its error."""
    print(f"\n== {name}, for at most {seconds:.0f} s ==", flush=True)
    started = time.monotonic()
    command = [sys.executable, "-u", CHECKS, name, str(folder), str(seconds), *options]
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=printed, stderr=errors, env=environment, start_new_session=True
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        finally:
            status = process.returncode
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)  # one that is stuck in a driver may never end
        output, complaints = map(echo, (printed, errors))
    seconds = time.monotonic() - started
    if status is None:
        return Outcome(name, "TIMED OUT", seconds, f"after: {output[-1]}" if output else "")
    if status < 0:
        return Outcome(name, "CRASHED", seconds, signal.strsignal(-status) or "")
    return Outcome(name, "FAILED" if status else "ok", seconds, (output or complaints or [""])[-1])


def echo(file) -> list[str]:
    file.seek(0)
    text = file.read().decode(errors="replace")
    print(text, end="", flush=True)
    return text.strip().splitlines()


def table(outcomes: list[Outcome]) -> str:
    lines = [f"{'check':19}{'status':10}{'time':>6}  result"]
    for name, status, seconds, result in outcomes:
        head = f"{name:19}{status:10}{seconds:4.0f} s  "
        wrapped = textwrap.wrap(result, RESULT_WIDTH, max_lines=3)
        lines.append((head + ("\n" + " " * len(head)).join(wrapped)).rstrip())
    return "\n".join(lines)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"the beginnings of their names (default: {' '.join(SHARES)})")
    parser.add_argument("--device", default="cuda", help="default: cuda. With another, PyTorch runs on the CPU")
    parser.add_argument("--seconds", type=float, default=450, help="for all checks together (default: 450)")
    parser.add_argument("--batch-size", type=int, help="default: 256 for resnet50, and 32 for encoder")
    parser.add_argument("--small", action="store_true", help="tiny models, to try this script without a GPU")
    parser.add_argument("--wheels", type=Path, default=SCRIPTS / "wheels", help="default: scripts/wheels")
    options = parser.parse_args(arguments)
    for given in options.checks:
        if not any(name.startswith(given) for name in SHARES):
            parser.error(f"there is no check {given!r}; choose from {', '.join(SHARES)}")
    if not 0 < options.seconds < 1e6 or (options.batch_size is not None and options.batch_size < 1):
        parser.error("--seconds and --batch-size must be positive numbers")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    deadline = time.monotonic() + options.seconds
    names = [name for name in SHARES if name.startswith(tuple(options.checks) or "")]
    passed_on = [f"--batch-size={options.batch_size or 0}", *["--small"] * options.small]
    outcomes = []
    with tempfile.TemporaryDirectory(prefix="lionet-check-") as temporary:
        folder = Path(temporary)
        packages = folder / "packages"
        missing = [each for each in unmet_requirements(options.device) if not install(each, options.wheels, packages)]
        paths = [str(SCRIPTS.parent / "src"), str(packages), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "LIONET_DEVICE": options.device}
        for place, name in enumerate(names):
            seconds = (deadline - time.monotonic()) * SHARES[name] / sum(map(SHARES.get, names[place:]))
            outcomes.append(run_check(name, max(seconds, 0), passed_on, folder, environment))
    if missing:
        print(f"\n{download_hint(missing)}")
    print(f"\n{table(outcomes)}")
    return int(any(outcome.status != "ok" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
