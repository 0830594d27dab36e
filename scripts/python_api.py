"""Find Lionet's public Python names, with their signatures and docstrings, for the API reference.

Nothing that is found depends on the version of Python or NumPy.
"""

import ast
import enum
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
import typing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import lionet
from lionet._engine.core.device import Device

ROOT = Path(__file__).parent.parent
SINGA = "lionet.singa"
PACKAGE = Path(lionet.__file__).parent
_MACHINERY = re.compile(r"__(annotate\w*|dir|getattr|init\w*|new|reduce|repr|setattr|str)__")  # no operator calls these
_DEVICE_MEMBERS = {"memory_info", "name", "synchronize"}  # the others are how the engine drives a device


@dataclass
class Entry:
    """A public name. Its `kind` is module, class, function, value, method, property or attribute."""

    name: str
    kind: str
    item: object = None
    signature: str = ""
    doc: str = ""
    members: list["Entry"] = field(default_factory=list)
    owner: type | None = None  # of a member: the class that defines it
    returns: list[type] = field(default_factory=list)  # Lionet's classes in the annotation of the result


@dataclass
class Module:
    name: str
    doc: str
    entries: list[Entry]
    results: list[Entry] = field(default_factory=list)  # classes that have no public name, but that users get


@functools.cache
def modules():
    """Each module that has no underscore in its path."""
    found = [
        Module(module.__name__, _doc(module), [_entry(name, getattr(module, name)) for name in _sorted(module.__all__)])
        for module in _public_modules(lionet)
    ]
    known = {entry.item for module in found for entry in module.entries if entry.kind == "class"}
    for module in (each for each in found if not each.name.startswith(SINGA)):
        waiting = list(module.entries)
        while waiting:
            entry = waiting.pop(0)
            waiting += entry.members
            for cls in entry.returns:
                if cls not in known:
                    known.add(cls)
                    name = cls.__name__.lstrip("_")
                    module.results.append(Entry(name, "class", cls, doc=_doc(cls), members=_members(cls)))
                    waiting.append(module.results[-1])
        module.results.sort(key=lambda entry: entry.name)
    return found


def _public_modules(module):
    yield module
    for name in _sorted(child.name for child in pkgutil.iter_modules(vars(module).get("__path__", []))):
        if not name.startswith("_"):
            yield from _public_modules(importlib.import_module(f"{module.__name__}.{name}"))


def _sorted(names):
    return sorted(set(names), key=lambda name: (name.lower(), name))


def _entry(name, item):
    if inspect.ismodule(item):
        return Entry(name, "module", item)
    if _is_ours(item):
        return Entry(name, "class", item, _constructor(item), _doc(item), _members(item))
    if inspect.isroutine(item):
        return Entry(name, "function", item, _signature(item), _doc(item), returns=_returned(item))
    return Entry(name, "value", item)


def _is_ours(item):
    is_class = inspect.isclass(item) and typing.get_origin(item) is None
    return is_class and item.__module__.partition(".")[0] == "lionet"


def _doc(item):
    doc = inspect.cleandoc(item.__doc__ or "")
    is_generated = inspect.isclass(item) and doc.startswith(f"{item.__name__}(")  # by dataclass or NamedTuple
    return "" if is_generated else doc


def _members(cls):
    """Those that the class or one of its bases in Lionet defines."""
    found = {}
    for owner in filter(_is_ours, cls.__mro__):
        for name in [*vars(owner), *inspect.get_annotations(owner), *_set_by_constructor(owner)]:
            is_special = name.startswith("__") and not _MACHINERY.fullmatch(name)
            if name not in found and (is_special or not name.startswith("_")):
                found[name] = _member(owner, name)
    return [found[name] for name in _sorted(found) if found[name] and (cls is not Device or name in _DEVICE_MEMBERS)]


@functools.cache
def _set_by_constructor(cls):
    constructor = vars(cls).get("__init__")
    if not _is_in_source(constructor):
        return []
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(constructor))))
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [node.attr for node in stores if ast.unparse(node.value) == "self"]


def _is_in_source(function):
    """Unlike the methods that `dataclass` and `NamedTuple` generate, which vary with the version of Python."""
    return inspect.isfunction(function) and Path(inspect.unwrap(function).__code__.co_filename).is_relative_to(PACKAGE)


def _member(owner, name):
    item = vars(owner).get(name)
    if isinstance(item, property | functools.cached_property):
        getter = item.fget if isinstance(item, property) else item.func
        return Entry(name, "property", item, doc=_doc(item), owner=owner, returns=_returned(getter))
    function = item.__func__ if isinstance(item, staticmethod | classmethod) else item
    if inspect.isfunction(function):
        if name.startswith("__") and not _is_in_source(function):
            return None
        signature = _signature(function, skipped=0 if isinstance(item, staticmethod) else 1)
        return Entry(name, "method", function, signature, _doc(function), owner=owner, returns=_returned(function))
    if name.startswith("__"):
        return None
    annotations = inspect.get_annotations(owner)
    if name in annotations:
        return Entry(name, "attribute", owner=owner, returns=_classes_in(annotations[name], owner.__module__))
    return Entry(name, "attribute", owner=owner) if hasattr(owner, name) or name in _set_by_constructor(owner) else None


def _returned(function):
    function = inspect.unwrap(function)
    forms = [function, *typing.get_overloads(function)] if inspect.isfunction(function) else []
    results = [inspect.get_annotations(form).get("return") for form in forms]
    return [cls for result in results for cls in _classes_in(result, function.__module__)]


def _classes_in(annotation, module):
    """An annotation may be text that names what only type checkers import, so it is not evaluated."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return [
            item for word in re.findall(r"\w+", annotation) if _is_ours(item := vars(sys.modules[module]).get(word))
        ]
    outer = typing.get_origin(annotation) or annotation
    inner = [cls for part in typing.get_args(annotation) for cls in _classes_in(part, module)]
    return [outer, *inner] if _is_ours(outer) else inner


def _constructor(cls):
    """Nothing for a class that users do not call."""
    if inspect.isabstract(cls) or typing.Protocol in cls.__bases__ or issubclass(cls, BaseException | enum.Enum):
        return ""
    if cls.__init__ is object.__init__:
        return "()" if cls.__new__ is object.__new__ else _signature(cls.__new__, skipped=1)
    signature = _signature(cls.__init__, skipped=1)
    return "" if signature == "(*_, **__)" else signature


class _Text(str):
    def __repr__(self):
        return str(self)


def _signature(function, skipped=0):
    """Names, kinds and defaults, without the first `skipped` arguments."""
    arguments = list(inspect.signature(function).parameters.values())
    if arguments and arguments[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        arguments = arguments[skipped:]
    bare = [argument.replace(annotation=argument.empty) for argument in arguments]
    shown = [
        each if each.default is each.empty else each.replace(default=_Text(source_of(each.default))) for each in bare
    ]
    return str(inspect.Signature(shown))


def source_of(default):
    """As a Python expression that names no module."""
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    if isinstance(default, np.dtype):
        return default.name
    if inspect.isroutine(default) or inspect.isclass(default):
        return default.__name__.replace("<lambda>", "...")
    if isinstance(default, Path):
        return repr(default.as_posix())
    if default is None or isinstance(default, int | float | str | bytes | tuple | list | dict):
        return repr(default)
    return "..."


@functools.cache
def public_classes():
    """The first public name of each class that has one."""
    named = [(entry.item, module, entry) for module in modules() for entry in module.entries if entry.kind == "class"]
    return {cls: (module, entry) for cls, module, entry in reversed(named)}


def public_bases(cls):
    return [base for base in cls.__mro__[1:] if base in public_classes()]


def own_members(entry):
    """The members of a class, without those that it has from a public base."""
    bases = public_bases(entry.item) if entry.members else []
    return [member for member in entry.members if not any(member.owner in base.__mro__ for base in bases)]
