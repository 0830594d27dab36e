import warnings

import pytest
from support.exported import Exported

import lionet as ln


@pytest.fixture
def exported(tmp_path, reference):
    """Export a layer. An axis that stays fixed against expectation is an error."""

    def export(layer, *inputs, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            ln.onnx.export(layer, inputs, tmp_path / "model.onnx", **options)
        return Exported(tmp_path / "model.onnx")

    return export
