"""The devices. Each is imported when it is first used."""

from lionet._engine.core.device import Device, register_device


def _cpu() -> Device:
    from lionet._engine.devices.cpu.device import CpuDevice

    return CpuDevice()


def _reference() -> Device:
    from lionet._engine.devices.reference import ReferenceDevice

    return ReferenceDevice()


register_device("cpu", _cpu)
register_device("reference", _reference)
