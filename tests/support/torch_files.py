"""What the tests write with `torch.save`."""

import zipfile

import pytest

torch = pytest.importorskip("torch")

FORMATS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}, "protocol 4": {"pickle_protocol": 4}}


def assorted():
    base, tagged = torch.arange(24.0).reshape(2, 3, 4), torch.ones(2)
    tagged.note = "an attribute"
    kinds = ("float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
    return {
        "base": base,
        "parameter": torch.nn.Parameter(torch.ones(2) / 3),
        "view": base[1, :, 1::2].T,
        "expanded": base[0, 0, :1].expand(3, 2),
        "scalar": base[1, 2, 3],
        "empty": base[:, :0],
        "negated": torch._neg_view(base[0]),
        "tagged": tagged,
        **{kind: (base[0] / 3).to(getattr(torch, kind)) for kind in kinds},
    }


def repacked(path, changes, compression=zipfile.ZIP_STORED):
    """Each change is a function of the member whose name ends so."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in reversed(members.items()):
            archive.writestr(name, changes.get(name.partition("/")[2], bytes)(content))
    return path
