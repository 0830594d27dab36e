"""Writing small Caffe models, and running them in OpenCV."""

from pathlib import Path

import numpy as np
import pytest

from lionet import caffe
from lionet._caffe import schema

DATA = Path(__file__).parents[3] / "shared" / "data"
CAFFE = DATA / "caffe"
needs_shared = pytest.mark.skipif(not CAFFE.is_dir(), reason="../shared/data is absent")


def layer(kind, settings="", bottom="data", top="out", name=None):
    ends = [f'bottom: "{each}"' for each in bottom.split()] + [f'top: "{each}"' for each in top.split()]
    return f'layer {{ name: "{name or top.split()[0]}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def header(*shape):
    return f'input: "data"\ninput_shape {{ {" ".join(f"dim: {length}" for length in shape)} }}\n'


def write_weights(path, blobs):
    """`blobs` has a list of arrays for each layer's name."""
    net = schema.new("NetParameter")
    for name, arrays in blobs.items():
        stored = net.layer.add(name=name)
        for array in arrays:
            stored.blobs.add(data=np.ravel(array).tolist()).shape.dim.extend(np.shape(array))
    path.write_bytes(net.SerializeToString())
    return path


def write_model(folder, text):
    """A prototxt, and a caffemodel with random weights for it."""
    prototxt = folder / "net.prototxt"
    prototxt.write_text(text)
    rng, blobs = np.random.default_rng(0), {}
    for key, value in caffe.load(prototxt).state_dict().items():
        name, _, blob = key.rpartition(".")
        low = 0.5 if blob in ("running_var", "count") else -1
        blobs.setdefault(name, []).append(rng.uniform(low, 1, value.shape))
    return prototxt, write_weights(folder / "net.caffemodel", blobs) if blobs else None


def in_opencv(prototxt, caffemodel, x, outputs=None):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV does not read Caffe's files")
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(caffemodel or ""))
    net.enableWinograd(False)
    net.setInput(x)
    return net.forward(outputs)
