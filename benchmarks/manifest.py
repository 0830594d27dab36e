"""Time and memory of opening a packed folder with as many records as ImageNet, and with a tenth of them.

    python benchmarks/manifest.py

The records are tiny, since opening reads none of them. The files are in the system's cache.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from lionet._data.layouts.pack_format import SplitWriter, write_summary
from lionet._host.system import processor_name
from lionet.data import records

IMAGENET_RECORDS, CLASSES, SHARD_SIZE = 1_281_167, 1000, 1280
MEASURE = """
import sys, time
from lionet import data
from lionet._host.system import peak_memory

before, start = peak_memory() or 0, time.perf_counter()
dataset = data.open(sys.argv[1])
seconds, opened = time.perf_counter() - start, peak_memory() or 0
assert all(dataset.label(index) == index % 1000 and dataset.encoded(index) for index in range(0, len(dataset), 97))
print(f"| {len(dataset):,} | {seconds:.3f} s | {(opened - before) / 1e6:.1f} MB "
      f"| {((peak_memory() or 0) - before) / 1e6:.1f} MB |")
"""


def write_folder(folder: Path, count: int) -> None:
    values = [records.encode_jpeg(np.zeros((1, 1, 3), np.uint8), label) for label in range(CLASSES)]
    with SplitWriter(folder, "train", SHARD_SIZE) as writer:
        for index in range(count):
            writer.add(b"", values[index % CLASSES], index % CLASSES)
    classes = [f"n{label:08}" for label in range(CLASSES)]
    write_summary(folder, classes, np.zeros((256, 256, 3)), {"train": writer.info(skipped=0)})


def main() -> None:
    print(processor_name())
    print("| Records | Opening | Memory added | After reading all over the set |\n|---|---|---|---|", flush=True)
    for count in (IMAGENET_RECORDS // 10, IMAGENET_RECORDS):
        with tempfile.TemporaryDirectory() as folder:
            write_folder(Path(folder), count)
            subprocess.run([sys.executable, "-c", MEASURE, folder], check=True)


if __name__ == "__main__":
    main()
