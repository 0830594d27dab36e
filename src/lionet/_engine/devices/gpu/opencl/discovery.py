"""Finding OpenCL devices, and opening one with CLBlast."""

import itertools
from contextlib import suppress
from typing import Any

from lionet._engine.devices.gpu.opencl.clblast import CLBlast
from lionet._engine.devices.gpu.opencl.driver import OpenCLDriver, load_opencl
from lionet._host.errors import DeviceError


def discover() -> list[Any]:
    """The devices of all platforms, GPUs first."""
    cl, devices = load_opencl(), []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver that is installed without its hardware
                devices += [each for each in platform.get_devices() if each.available and each.compiler_available]
    if not devices:
        raise DeviceError(
            "no OpenCL driver has a device here. Install your GPU's driver, or PoCL to run on the processor "
            "(on Debian and Ubuntu: apt install pocl-opencl-icd)."
        )
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def count_alike() -> int:
    """The first devices that are of one platform and type, so that no rank gets a CPU while others get GPUs."""
    kinds = [(device.platform, device.type) for device in discover()]
    return len(list(itertools.takewhile(lambda kind: kind == kinds[0], kinds)))


def count_platforms() -> int:
    return len({device.platform for device in discover()})


def open_driver(index: int) -> OpenCLDriver:
    driver = OpenCLDriver(discover()[index])
    driver.libraries = [CLBlast(driver)]
    return driver
