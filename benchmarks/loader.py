"""The loader alone, beside a PyTorch DataLoader that does the same work with Pillow.

    python benchmarks/loader.py PHOTOS [--images N] [--rounds N] [--no-memory]

PHOTOS has a folder of JPEG files for each class. Each loader runs in its own process, and they alternate whole
epochs. PyTorch gets its best number of workers, keeps them between epochs, and has an allocator that keeps its memory.
"""

import argparse
import contextlib
import io
import itertools
import math
import multiprocessing
import os
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from lionet import data
from lionet._host import system
from lionet.data import transforms

ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}
BATCH = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WORKLOADS = {"packed": "Packed 256x256 records, crop 227", "photos": "Photos, random resized crop 224"}


def lionet_loader(workload, folder):
    crop = transforms.RandomCrop(227) if workload == "packed" else transforms.RandomResizedCrop(224)
    transform = transforms.Compose(crop, transforms.RandomFlip(), transforms.Normalize(MEAN, STD))
    return data.Loader(data.open(folder, "train"), BATCH, shuffle=True, transform=transform)


class PeerImages:
    """The calls that torchvision's ImageFolder, crops, flip, ToTensor and Normalize make."""

    def __init__(self, workload, folder):
        import torch

        self.torch, self.is_packed = torch, workload == "packed"
        self.mean, self.std = torch.tensor(MEAN).view(3, 1, 1), torch.tensor(STD).view(3, 1, 1)
        if self.is_packed:
            self.places = [place for shard in sorted(folder.glob("train*.bin")) for place in jpeg_places(shard)]
        else:
            self.places = sorted(folder.glob("train/*/*"))

    def __len__(self):
        return len(self.places)

    def __getitem__(self, index):
        if self.is_packed:
            descriptor, start, length = self.places[index]
            image = Image.open(io.BytesIO(os.pread(descriptor, length, start))).convert("RGB")
            left, top = random.randint(0, image.width - 227), random.randint(0, image.height - 227)
            image = image.crop((left, top, left + 227, top + 227))
        else:
            with self.places[index].open("rb") as file:
                image = Image.open(file).convert("RGB")
            image = image.crop(random_box(*image.size)).resize((224, 224), Image.Resampling.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        tensor = self.torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float()
        return tensor.div_(255).sub_(self.mean).div_(self.std), index % 10


def jpeg_places(shard):
    """Where each record's JPEG file lies, so that the peer pays for no parsing and no checksum."""
    content, descriptor, at = shard.read_bytes(), os.open(shard, os.O_RDONLY), 0
    while at < len(content):
        has_key, at = content[at + 2], at + 4
        if has_key:
            at += 8 + struct.unpack_from("<Q", content, at)[0]
        end = at + 8 + struct.unpack_from("<Q", content, at)[0]
        start = content.index(b"\xff\xd8\xff", at + 8)
        yield descriptor, start, end - start
        at = end


def random_box(width, height):
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        columns, rows = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < columns <= width and 0 < rows <= height:
            left, top = random.randint(0, width - columns), random.randint(0, height - rows)
            return left, top, left + columns, top + rows
    side = min(width, height)
    return (width - side) // 2, (height - side) // 2, (width + side) // 2, (height + side) // 2


def best_torch_loader(workload, folder):
    from torch.utils.data import DataLoader

    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores, which may still win
    images = PeerImages(workload, folder)

    def loader(workers):
        options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        return DataLoader(images, BATCH, shuffle=True, num_workers=workers, **options)

    def best_of_three(workers):
        candidate = loader(workers)
        return max(epoch_rate(candidate) for _ in range(3))

    cpus = system.usable_cpus()
    return loader(max({0, cpus // 2, cpus, cpus + 1, 2 * cpus}, key=best_of_three))


def epoch_rate(loader):
    start = time.perf_counter()
    count = sum(len(images) for images, _ in loader)
    return count / (time.perf_counter() - start)


def serve(pipe, make_loader, workload, folder):
    loader = make_loader(workload, folder)
    epoch_rate(loader)
    pipe.send({"workers": getattr(loader, "num_workers", None), "peak": system.peak_memory()})
    while pipe.recv():
        pipe.send(epoch_rate(loader))


@contextlib.contextmanager
def side(make_loader, workload, folder, environment=()):
    """A process that has run one epoch: what it reported, and a function that times another."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, make_loader, workload, folder))
    with mock.patch.dict(os.environ, environment):
        process.start()
    theirs.close()

    def another_epoch():
        ours.send(True)
        return ours.recv()

    try:
        yield ours.recv(), another_epoch
    finally:
        with contextlib.suppress(OSError):
            ours.send(False)
        process.join()


def prepare(photos, count, folder):
    """So many links to the photos, and the same packed."""
    files = sorted(path for path in photos.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        sys.exit(f"found no CLASS/*.jpg in {photos}")
    for number, file in zip(range(count), itertools.cycle(files)):
        link = folder / "photos/train" / file.parent.name / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.resolve())
    subprocess.run(
        [sys.executable, "-m", "lionet", "pack", folder / "photos", "--out", folder / "packed"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return folder


def race(workload, folder, rounds):
    with (
        side(lionet_loader, workload, folder) as (_, ours),
        side(best_torch_loader, workload, folder, ALLOCATOR) as (peer, theirs),
    ):
        rates = [(ours(), theirs()) for _ in range(rounds)]
    our_rate, their_rate = map(statistics.median, zip(*rates, strict=True))
    ratios = sorted(a / b for a, b in rates)
    print(
        f"{WORKLOADS[workload]}: Lionet {our_rate:.0f} images/s, PyTorch {their_rate:.0f} with {peer['workers']} "
        f"workers; ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        flush=True,
    )


def peak_megabytes(workload, folder):
    with side(lionet_loader, workload, folder) as (report, _):
        return report["peak"] / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=2048, help="in an epoch; the photos are repeated to fill it")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-memory", action="store_true", help="leave out the run on ten times the data")
    options = parser.parse_args()
    print(f"{system.processor_name()}, {system.usable_cpus()} cores, batches of {BATCH}")
    with tempfile.TemporaryDirectory() as temporary:
        small = prepare(options.photos, options.images, Path(temporary, "small"))
        for workload in WORKLOADS:
            race(workload, small / workload, options.rounds)
        if not options.no_memory:
            large = prepare(options.photos, 10 * options.images, Path(temporary, "large"))
            for workload, title in WORKLOADS.items():
                once, tenfold = (peak_megabytes(workload, folder / workload) for folder in (small, large))
                print(f"{title}: peak memory {once:.0f} MB, and {tenfold:.0f} MB on ten times the data")


if __name__ == "__main__":
    main()
