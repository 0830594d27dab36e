"""The keys of the JSON that commands print and the server sends. As with public names, none may go, and each is listed.

A shape is a dict from each key to its value's shape, or to None for a plain value. A tuple offers several shapes.
"""

import json


def _object(plain="", **nested):
    return dict.fromkeys(plain.split()) | nested


_CLASS_SCORE = "index label precision recall f1 count"
_PREDICTIONS = [(_object("index label probability"), _object("index label value"))]
_SPREAD = _object("median lower_quartile upper_quartile")
_WORKLOAD = _object("name input_shape training")
_BY_CACHE = _object("cold warm")
_RESULT = _object(
    "rounds samples_per_second memory_ratio profile",
    workload=_WORKLOAD,
    step_seconds=_SPREAD,
    first_step_seconds=_BY_CACHE,
    compile_seconds=_BY_CACHE,
    peak_memory=_BY_CACHE,
    peer=(None, _object("name version peak_memory difference", step_seconds=_SPREAD, speedup=_SPREAD)),
)
_SCALING = _object(
    "ranks exchange rounds bytes_per_step", workload=_WORKLOAD, together=_SPREAD, apart=_SPREAD, efficiency=_SPREAD
)

SHAPES = {
    "lionet bench": _object("lionet processor device threads precision eager memory_limit", results=[_RESULT]),
    "lionet bench -n": _object("threads", results=[_SCALING]),
    "lionet eval": _object(
        "model data split samples loss accuracy top5_accuracy confusion",
        metrics=(_object("f1"), _object("f1 auc"), _object("f1 iou"), _object("mae rmse r2")),
        per_class=[(_object(_CLASS_SCORE), _object(f"{_CLASS_SCORE} iou"))],
    ),
    "lionet predict": [(_object("image", predictions=_PREDICTIONS), _object("image error"))],
    "GET /health": _object("status model num_classes"),
    "POST /predict": (_object(predictions=_PREDICTIONS), _object("error")),
}


def fits(value, shape):
    if isinstance(shape, tuple):
        return any(fits(value, each) for each in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(each, shape[0]) for each in value)
    if not isinstance(value, dict):
        return shape is None
    return shape is not None and value.keys() == shape.keys() and all(fits(value[key], shape[key]) for key in shape)


def parsed(source, text):
    """What a command or a route gave, which must have exactly the keys that are promised."""
    value = json.loads(text)
    assert fits(value, SHAPES[source]), f"{source} has lost a promised key, or has one that is not listed here: {text}"
    return value
