"""ONNX's operators in Lionet's array functions, a family a file. Importing them fills the table."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
