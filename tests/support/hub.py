"""Real weights from the Hugging Face hub, and real photos from ../shared."""

import tarfile

import pytest
from support.photo_folders import shared

import lionet as ln
from lionet._zoo import hub


def published(repository, file="model.safetensors"):
    try:
        return hub.fetch(repository, file)
    except (ln.DataError, ln.MissingExtraError) as error:
        pytest.skip(f"needs the hub: {error.message}")


def unpack_photos(archive, folder, every=1):
    """Some of an archive's photos, in their folders."""
    with tarfile.open(shared(f"data/imagenet/{archive}.tar")) as tar:
        files = sorted((member for member in tar if member.isfile()), key=lambda member: member.name)[::every]
        for member in files:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(tar.extractfile(member).read())
    return [folder / member.name for member in files]
