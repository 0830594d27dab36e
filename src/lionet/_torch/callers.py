"""Telling a model's code from PyTorch's and Lionet's, which work with fake tensors and symbolic lengths on purpose."""

from types import FrameType

from lionet._compile.purity import Origin, origin_of, prefixes

# The longest prefix of a module's name decides.
_ORIGINS = {
    **dict.fromkeys(["torch", "sympy", "mpmath"], Origin.TRUSTED),
    **dict.fromkeys(["torch.serialization", "torch.hub", "torch.package", "torch.utils.data"], Origin.USER),
    **dict.fromkeys(["logging", "inspect"], Origin.OUTPUT),
}


def origin_in_trace(module: object) -> Origin:
    """That of the code in a module, given by name."""
    return _listed_origin(module) or origin_of(module)


def is_pytorchs(module: object) -> bool:
    return _listed_origin(module) is Origin.TRUSTED


def _listed_origin(module: object) -> Origin | None:
    return next((_ORIGINS[prefix] for prefix in prefixes(str(module)) if prefix in _ORIGINS), None)


def is_models(frame: FrameType) -> bool:
    """Whether it runs the user's code, or that of a library of models."""
    return origin_in_trace(frame.f_globals.get("__name__")) is Origin.USER


def uses_text(frame: FrameType) -> bool:
    """Whether text that is made in this frame, or in a function of Python's or NumPy's that it calls, may matter.

    Transformers formats lengths for the messages of checks that pass, and would be traced for each shape.
    """
    while frame.f_back and _is_helper(frame):
        frame = frame.f_back
    return is_models(frame) and "torch_compilable_check" not in frame.f_code.co_names


def _is_helper(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] == "numpy" or origin_in_trace(module) is Origin.LIBRARY
