"""Damaged configurations of Hugging Face models."""

import json

import pytest
from support import hugging_face, samples
from support.fuzzing import fuzz, mutate_json, mutate_text, one_of

import lionet as ln
from lionet._inference.hugging_face.files import CONFIG, PROCESSOR
from lionet._inference.opening import ModelFlags, open_classifier

pytestmark = [pytest.mark.usefixtures("reference"), pytest.mark.filterwarnings("ignore")]


def opened(path):
    found = open_classifier(ModelFlags(str(path)), any_image=True)
    assert found.labels.names and min(found.input_shape) > 0


@pytest.mark.parametrize("name", [CONFIG, PROCESSOR])
@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_the_files_of_a_folder(tmp_path, kind, name):
    folder = hugging_face.save(tmp_path / "published", kind)
    mutate = one_of(mutate_json, mutate_json, mutate_json, mutate_text)
    fuzz(lambda _: opened(folder), folder / name, seeds=10, mutate=mutate, naming=folder.name)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        (CONFIG, {"depths": [2**31]}, "far larger model"),
        (CONFIG, {"hidden_sizes": [2**16]}, "far larger model"),
        (CONFIG, {"num_labels": 2**31, "id2label": None}, "the limit is 1,000,000"),
        (PROCESSOR, {"size": {"shortest_edge": 2**16}}, "10000 pixels"),
        (CONFIG, {"num_channels": 2**15}, "only grey and RGB"),
        (PROCESSOR, {"crop_pct": 0}, "not supported"),
        (PROCESSOR, {"size": None}, "not supported"),
    ],
)
def test_impossible_sizes_are_refused_within_the_limits(tmp_path, name, settings, cause):
    def read(path):
        if json.loads(path.read_text()).items() >= settings.items():
            with pytest.raises(ln.DataError, match=cause):
                opened(path.parent)

    def mutate(content, _):
        return json.dumps(json.loads(content) | settings).encode()

    fuzz(read, hugging_face.save(tmp_path) / name, seeds=1, mutate=mutate)


def test_the_configuration_in_a_card(tmp_path):
    def mutate(content, rng):
        def change(text):
            card = json.loads(text)
            settings = mutate_json(json.dumps(card.pop("transformers_config")).encode(), rng).decode()
            return f'{json.dumps(card)[:-1]}, "transformers_config": {settings}}}'

        return samples.with_metadata(content, "model", change)

    path = samples.copied("card-2-transformers.safetensors", tmp_path / "model.safetensors")
    fuzz(opened, path, seeds=10, mutate=mutate)
