"""The devices. Each is imported when it is first used."""

import importlib

from lionet._engine.core.device import Device, Kind, register_device, register_kind


def _cpu() -> Device:
    from lionet._engine.devices.cpu.device import CpuDevice

    return CpuDevice()


def _reference() -> Device:
    from lionet._engine.devices.reference import ReferenceDevice

    return ReferenceDevice()


def _gpus(kind: str) -> Kind:
    driver = f"{__name__}.gpu.{kind}.driver"

    def open_device(index: int) -> Device:
        from lionet._engine.devices.gpu.device import GpuDevice

        return GpuDevice(f"{kind}:{index}", importlib.import_module(driver).open_driver(index))

    return Kind(open_device, lambda: len(importlib.import_module(driver).discover()))


register_device("cpu", _cpu)
register_device("reference", _reference)
register_kind("opencl", _gpus("opencl"))
register_kind("cuda", _gpus("cuda"))
