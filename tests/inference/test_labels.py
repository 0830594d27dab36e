import pytest

import lionet as ln
from lionet._inference import labels

NAMES = ("tench, Tinca tinca", "café", "7 up")
IDS = ("n01440764", "n00000002", "n00000003")


def written(tmp_path, text, name="labels.txt", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("tench, Tinca tinca\ncafé\n7 up", "utf-8"),
        ("tench, Tinca tinca \r\ncafé\t\r\n7 up\r\n\r\n", "utf-8-sig"),
        ('"tench, Tinca tinca"\r\ncafé\r\n7 up\r\n', "utf-16"),
        ("tench, Tinca tinca\rcafé\r7 up\r", "cp1252"),
        ("0 tench, Tinca tinca\n1 café\n2 7 up\n", "utf-8"),
        ("2: 7 up\n0: 'tench, Tinca tinca'\n1: café\n", "utf-8"),
        ('0,"tench, Tinca tinca"\n1,café\n2,7 up\n', "utf-8"),
        ('"0","tench, Tinca tinca"\n"1","café"\n"2","7 up"\n', "utf-8"),
        ('"0,tench, Tinca tinca"\n"1,café"\n"2,7 up"\n', "utf-8"),
        ("0E+00,tench, Tinca tinca\n2.000e+00,7 up\n1.00,café\n", "utf-8"),
        ("sep=;\n0;tench, Tinca tinca\n1;café\n2;7 up\n", "utf-8"),
        ("0.0;tench, Tinca tinca;\n1.0;café;\n2.0;7 up;\n", "utf-8"),
    ],
)
def test_a_name_a_line(tmp_path, text, encoding):
    assert labels.read(written(tmp_path, text, encoding=encoding)) == (NAMES, ())


@pytest.mark.parametrize("between", [" ", "\t", ","])
def test_synsets_have_ids(tmp_path, between):
    text = "".join(f"{each}{between}{name}\n" for each, name in zip(IDS, NAMES, strict=True))
    assert labels.read(written(tmp_path, text)) == (NAMES, IDS)


def test_names_that_begin_with_numbers_stay_whole(tmp_path):
    assert labels.read(written(tmp_path, "1 euro\n2 euros\n")).names == ("1 euro", "2 euros")
    assert labels.read(written(tmp_path, "0\n1\n")).names == ("0", "1")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ('\ufeff["a", "b"]', ()),
        ('{"1": "b", "0": "a"}', ()),
        ('{"model_type": "resnet", "id2label": {"0": "a", "1": "b"}}', ()),
        ('{"0": ["n1", "a"], "1": ["n2", "b"]}', ("n1", "n2")),
    ],
)
def test_json(tmp_path, text, ids):
    assert labels.read(written(tmp_path, text, "labels.json")) == (("a", "b"), ids)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "\n \n", "holds no labels"),
        ("a.txt", "a\nb\0\n", "line 2"),
        ("a.txt", "a\nb\nc\n", "names 3 classes, but the model has 2"),
        ("a.csv", "id,name\n0,a\n1,b\n", "line 1: 'id,name' is not a class's number"),
        ("a.txt", "2: b\n1: a\n", "has no class 0"),
        ("a.txt", "0: a\n0: b\n", "has no class 1"),
        ("a.json", '["a", ', "is not JSON"),
        ("a.json", '{"0": "a", "2": "b"}', "must hold a list of names"),
        ("a.json", "[" * 100_000, "must hold a list of names"),
    ],
    ids=lambda part: part[:12],
)
def test_a_bad_file_is_named(tmp_path, name, text, message):
    with pytest.raises(ln.DataError, match=f"{name}.*{message}"):
        labels.apply(str(written(tmp_path, text, name)), ("0", "1"))


def test_a_model_whose_classes_are_ids_gets_their_names(tmp_path):
    path = written(tmp_path, "".join(f"{each} {name}\n" for each, name in zip(IDS, NAMES, strict=True)))
    assert labels.apply(str(path), (IDS[2], IDS[0])).names == (NAMES[2], NAMES[0])
