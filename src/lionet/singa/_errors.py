"""Lionet's errors for the cases in which SINGA's programs expect another class."""

from lionet._host.errors import ArgumentError, BoundsError, DeviceError, DTypeError, ShapeError


class ArgumentAssertionError(ArgumentError, AssertionError):
    pass


class ShapeAssertionError(ShapeError, AssertionError):
    pass


class DTypeAssertionError(DTypeError, AssertionError):
    pass


class DeviceAssertionError(DeviceError, AssertionError):
    pass


class IndexValueError(BoundsError, ValueError):
    pass


class MissingKeyError(ArgumentError, KeyError):
    pass


class MissingAttributeError(ArgumentError, AttributeError):
    pass
