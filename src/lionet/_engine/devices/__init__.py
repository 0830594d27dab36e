"""The devices. Each is imported when it is first used."""

import importlib
from types import ModuleType

from lionet._engine.core.device import Device, DeviceType, register_device, register_kind


def _cpu() -> Device:
    from lionet._engine.devices.cpu.device import CpuDevice

    return CpuDevice()


def _reference() -> Device:
    from lionet._engine.devices.reference import ReferenceDevice

    return ReferenceDevice()


def _gpus(kind: str) -> DeviceType:
    def discovery() -> ModuleType:
        return importlib.import_module(f"{__name__}.gpu.{kind}.discovery")

    def open_device(index: int) -> Device:
        from lionet._engine.devices.gpu.device import GpuDevice

        return GpuDevice(f"{kind}:{index}", discovery().open_driver(index))

    return DeviceType(open_device, lambda: len(discovery().discover()), lambda: discovery().count_alike())


register_device("cpu", _cpu)
register_device("reference", _reference)
register_kind("opencl", _gpus("opencl"))
register_kind("cuda", _gpus("cuda"))
