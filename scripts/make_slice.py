"""Write the slice of Fashion-MNIST that comes with Lionet: python scripts/make_slice.py [FOLDER OF THE WHOLE SET]"""

import gzip
import sys

import numpy as np

from lionet._data.layouts import idx
from lionet._data.layouts.idx import file_name
from lionet._data.layouts.published import FASHION_MNIST, SLICE_FOLDER

IMAGES_OF_EACH_CLASS = {"train": 500, "test": 100}


def main(folder=None):
    for split, count in IMAGES_OF_EACH_CLASS.items():
        whole = FASHION_MNIST.load(split, folder)
        firsts = [np.flatnonzero(whole.labels == label)[:count] for label in range(whole.num_classes)]
        chosen = np.sort(np.concatenate(firsts))
        parts = {"images": whole.images[chosen, 0], "labels": whole.labels[chosen].astype(np.uint8)}
        for part, array in parts.items():
            packed = gzip.compress(idx.header(array) + array.tobytes(), mtime=0)
            (SLICE_FOLDER / file_name(split, part)).write_bytes(packed)


if __name__ == "__main__":
    main(*sys.argv[1:])
