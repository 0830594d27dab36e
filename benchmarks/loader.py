"""The loader alone, beside a PyTorch DataLoader that does the same work with Pillow.

    python benchmarks/loader.py PHOTOS [--images N] [--rounds N] [--no-memory] [--only WORKLOAD]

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
from PIL import Image, ImageEnhance, ImageOps

from lionet import data
from lionet._host import system
from lionet.data import transforms

ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}
BATCH = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WORKLOADS = {
    "packed": "Packed 256x256 records, crop 227",
    "photos": "Photos, random resized crop 224",
    "strong": "Photos, bicubic crop 224, RandAugment, erasing, MixUp or CutMix",
}
MAGNITUDE, ERASED, MIXUP_ALPHA = 9 / 30, 0.25, 0.2


def lionet_loader(workload, folder):
    if workload == "strong":
        transform = transforms.Compose(
            transforms.RandomResizedCrop(224, interpolation="bicubic"),
            transforms.RandomFlip(),
            transforms.RandAugment(),
            transforms.Normalize(MEAN, STD),
            transforms.RandomErasing(ERASED),
        )
        mix = [transforms.MixUp(alpha=MIXUP_ALPHA), transforms.CutMix()]
        return data.Loader(data.open(folder, "train"), BATCH, shuffle=True, transform=transform, mix=mix)
    crop = transforms.RandomCrop(227) if workload == "packed" else transforms.RandomResizedCrop(224)
    transform = transforms.Compose(crop, transforms.RandomFlip(), transforms.Normalize(MEAN, STD))
    return data.Loader(data.open(folder, "train"), BATCH, shuffle=True, transform=transform)


class PeerImages:
    """The calls that torchvision's ImageFolder, crops, flip, RandAugment, ToTensor, Normalize and erasing make."""

    def __init__(self, workload, folder):
        import torch

        self.torch, self.is_packed, self.is_strong = torch, workload == "packed", workload == "strong"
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
            resample = Image.Resampling.BICUBIC if self.is_strong else Image.Resampling.BILINEAR
            image = image.crop(random_box(*image.size)).resize((224, 224), resample)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        for operation in random.choices(RAND_AUGMENT, k=2 if self.is_strong else 0):
            image = operation(image, random.choice((-MAGNITUDE, MAGNITUDE)))
        tensor = self.torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float()
        tensor.div_(255).sub_(self.mean).div_(self.std)
        if self.is_strong and random.random() < ERASED:
            left, top, right, bottom = random_box(224, 224, scale=(0.02, 0.33), ratio=3.3)
            tensor[:, top:bottom, left:right] = 0
        return tensor, index % 10


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


RAND_AUGMENT = [
    lambda image, level: image,
    lambda image, level: affine(image, 1, 0.3 * level, 0, 0, 1, 0),
    lambda image, level: affine(image, 1, 0, 0, 0.3 * level, 1, 0),
    lambda image, level: affine(image, 1, 0, int(101 * level), 0, 1, 0),
    lambda image, level: affine(image, 1, 0, 0, 0, 1, int(101 * level)),
    lambda image, level: image.rotate(30 * level),
    lambda image, level: ImageEnhance.Brightness(image).enhance(1 + 0.9 * level),
    lambda image, level: ImageEnhance.Color(image).enhance(1 + 0.9 * level),
    lambda image, level: ImageEnhance.Contrast(image).enhance(1 + 0.9 * level),
    lambda image, level: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * level),
    lambda image, level: ImageOps.posterize(image, 8 - round(4 * abs(level))),
    lambda image, level: ImageOps.solarize(image, 255 * (1 - abs(level))),
    lambda image, level: ImageOps.autocontrast(image),
    lambda image, level: ImageOps.equalize(image),
]


def peer_mix(samples):
    """torchvision's MixUp or CutMix in a collate function, as its guide has them."""
    import torch

    images, labels = torch.utils.data.default_collate(samples)
    if random.random() < 0.5:
        share = random.betavariate(MIXUP_ALPHA, MIXUP_ALPHA)
        images = images.roll(1, 0).mul_(1 - share).add_(images.mul(share))
    else:
        half = int(112 * math.sqrt(random.random()))
        box = (..., *(slice(max(centre - half, 0), centre + half) for centre in random.choices(range(224), k=2)))
        images[box] = images[box].roll(1, 0)  # torchvision copies the whole batch twice
        share = 1 - images[box].numel() / images.numel()
    targets = torch.nn.functional.one_hot(labels, 10).float()
    return images, targets.roll(1, 0).mul_(1 - share).add_(targets.mul(share))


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


def random_box(width, height, scale=(0.08, 1), ratio=4 / 3):
    for _ in range(10):
        area, aspect = width * height * random.uniform(*scale), ratio ** random.uniform(-1, 1)
        columns, rows = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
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
        collate = peer_mix if workload == "strong" else None
        return DataLoader(images, BATCH, shuffle=True, num_workers=workers, collate_fn=collate, **options)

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
    (folder / "strong").symlink_to(folder / "photos")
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
    parser.add_argument("--only", choices=WORKLOADS)
    options = parser.parse_args()
    workloads = {name: title for name, title in WORKLOADS.items() if options.only in (None, name)}
    print(f"{system.processor_name()}, {system.usable_cpus()} cores, batches of {BATCH}")
    with tempfile.TemporaryDirectory() as temporary:
        small = prepare(options.photos, options.images, Path(temporary, "small"))
        for workload in workloads:
            race(workload, small / workload, options.rounds)
        if not options.no_memory:
            large = prepare(options.photos, 10 * options.images, Path(temporary, "large"))
            for workload, title in workloads.items():
                once, tenfold = (peak_megabytes(workload, folder / workload) for folder in (small, large))
                print(f"{title}: peak memory {once:.0f} MB, and {tenfold:.0f} MB on ten times the data")


if __name__ == "__main__":
    main()
