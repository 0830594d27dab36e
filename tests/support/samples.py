"""The stored samples of Lionet's formats, and safetensors files taken apart and put together without Lionet."""

import json
import shutil
import struct
import zlib
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "formats" / "samples"

TYPE_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
}


def copied(name, target):
    """A sample file or folder at `target`, where a test may change it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if (FOLDER / name).is_dir() else shutil.copyfile)(FOLDER / name, target)
    return target


def split(data):
    """The JSON of a safetensors file, as bytes, and what follows it."""
    end = 8 + int.from_bytes(data[:8], "little")
    return data[8:end], data[end:]


def joined(header, body):
    return struct.pack("<Q", len(header)) + header + body


def checksum(header, body):
    """As docs/formats.md defines it, of a parsed header."""
    tensors = dict(header)
    metadata = tensors.pop("__metadata__")
    parts = [f"{key}\0{text}\0".encode() for key, text in sorted(metadata.items()) if not key.startswith("lionet.")]
    for name, entry in sorted(tensors.items()):
        parts += [f"{name} {TYPE_NAMES[entry['dtype']]} {tuple(entry['shape'])}".encode()]
        parts += [body[slice(*entry["data_offsets"])]]
    return f"{zlib.crc32(b''.join(parts)):08x}"


def with_metadata(data, key, change):
    """The file with `change(text)` in place of one text of its metadata, and a checksum that fits."""
    text, body = split(data)
    header = json.loads(text)
    header["__metadata__"][key] = change(header["__metadata__"][key])
    header["__metadata__"]["lionet.crc32"] = checksum(header, body)
    return joined(json.dumps(header).encode(), body)
