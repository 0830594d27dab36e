"""Tables shaped like published ones, whose labels are in the right column or are asked for."""

import numpy as np
import pytest

import lionet as ln
from lionet import data

ROWS = 300
RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.arange(ROWS) % 3)
NAMES = np.array(["ant", "bee", "cow"])[LABELS]
REAL, OTHER_REAL = RNG.random((2, ROWS)).round(3) + 0.0005
AGE, COUNT, FLAG = RNG.integers(30, 84, ROWS), RNG.integers(0, 18, ROWS), RNG.integers(0, 2, ROWS)
PRICE, INDEX = RNG.integers(200, 90_000, ROWS), np.arange(ROWS)
PIXELS = list(RNG.integers(0, 256, (64, ROWS)))
BLACK = np.zeros(ROWS, int)


def write(path, header, columns):
    lines = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    path.write_text("\n".join([header, *lines] if header else lines))
    return path


def numbered(form, count=64, start=0):
    return ",".join(form.format(number) for number in range(start, start + count))


def inputs_of(dataset):
    return dataset.images.reshape(len(dataset), -1) if isinstance(dataset, data.ImageDataset) else dataset.features


# Each has its header, its columns, and how many of those are indices.
CLEAR = {
    "Pima": ("Pregnancies,BMI,Age,Outcome", [COUNT, REAL, AGE, LABELS], 0),
    "Iris with ids": ("Id,Length,Width,Species", [INDEX + 1, REAL, OTHER_REAL, NAMES], 1),
    "Titanic's numbers": ("Survived,Fare,Parch", [LABELS, REAL, COUNT], 0),
    "breast cancer": ("id,diagnosis,radius,texture", [PRICE, NAMES, REAL, OTHER_REAL], 1),
    "wine": ("class,alcohol,proline", [LABELS, REAL, PRICE], 0),
    "coordinates and a class": ("x,y,class", [AGE, COUNT, LABELS], 0),
    "label beside class": ("class,age,label", [FLAG, AGE, LABELS], 0),
    "y before its inputs": ("y,x1,x2", [LABELS, REAL, FLAG], 0),
    "the only names": ("width,height,kind", [REAL, OTHER_REAL, NAMES], 0),
    "Titanic with ids": ("PassengerId,Survived,Fare", [INDEX + 1, LABELS, REAL], 1),
    "churn": ("RowNumber,CustomerId,ShopId,Age,target", [INDEX, PRICE, COUNT, AGE, LABELS], 2),
    "saved twice by pandas": (",Unnamed: 0,a,target", [INDEX, INDEX, REAL, LABELS], 2),
    "pandas's headings": ("0,1,2", [REAL, OTHER_REAL, LABELS], 0),
    "pandas's headings and index": (",0,1,2", [INDEX, REAL, PRICE, LABELS], 1),
    "pandas's headings and y": ("y,0,1", [LABELS, AGE, PRICE], 0),
    "pandas's headings and a word": ("0,1,2,kind", [AGE, COUNT, PRICE, LABELS], 0),
    "wavelengths": ("400,520,610,kind", [REAL, OTHER_REAL, REAL, NAMES], 0),
    "fine wavelengths": (numbered("40{}.5", 9) + ",kind", [REAL, OTHER_REAL, REAL] * 3 + [NAMES], 0),
    "years": ("kind,2019,2020,2021", [LABELS, PRICE, AGE, PRICE], 0),
    "pandas's headings over whole numbers": ("0,1,2,3", [LABELS, PRICE, AGE, PRICE], 0),
    "label first": ("", [LABELS, REAL, PRICE], 0),
    "label last": ("", [REAL, AGE, LABELS], 0),
    "names first": ("", [NAMES, AGE, REAL], 0),
    "names last": ("", [PRICE, REAL, NAMES], 0),
    "MNIST": ("", [LABELS, *PIXELS[1:], BLACK], 0),
    "MNIST from 0 to 1": ("", [LABELS, *np.divide(PIXELS[1:], 256), BLACK], 0),
    "MNIST under a row that pandas took for a header": ("5,0," + numbered("0.{}", 63, 1), [LABELS, *PIXELS], 0),
    "MNIST with bright corners": ("", [LABELS, *PIXELS], 0),
    "Fashion-MNIST": ("", [LABELS, *PIXELS[1:], np.where(INDEX % 10, 0, COUNT)], 0),
    "MNIST with a header": ("label," + numbered("1x{}"), [LABELS, *PIXELS], 0),
    "MNIST with another header": ("digit," + numbered("pixel{}"), [LABELS, *PIXELS], 0),
    "MNIST through pandas": (numbered("{}", 65), [LABELS, *PIXELS], 0),
    "MNIST with headings from 1": (numbered("{}", 65, 1), [LABELS, *PIXELS], 0),
    "UCI's digits": ("", [BLACK, *PIXELS[1:], LABELS], 0),
}


@pytest.mark.parametrize("name", CLEAR)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_clear_label_column_is_found(tmp_path, name, is_sorted):
    header, columns, indices = CLEAR[name]
    order = np.argsort(LABELS) if is_sorted else INDEX
    dataset = data.open(write(tmp_path / "table.csv", header, [column[order] for column in columns]))
    inputs = [column for column in columns[indices:] if column is not LABELS and column is not NAMES]
    np.testing.assert_array_equal(dataset.labels, LABELS[order])
    np.testing.assert_array_equal(inputs_of(dataset), np.float32(inputs).T[order])


# Each has its header, its columns, and the `label=` that settles it.
UNCLEAR = {
    "Pima without a header": ("", [COUNT, REAL, LABELS], -1),
    "Haberman": ("", [AGE, REAL, LABELS], 2),
    "abalone": ("", [np.array(["1", "2"])[FLAG], REAL, LABELS], "-1"),
    "Iris with ids": ("", [INDEX, REAL, NAMES], -1),
    "label in the middle": ("", [AGE, LABELS, REAL], 1),
    "ids first": ("", [INDEX, LABELS, REAL], 1),
    "wine quality": ("acidity,alcohol,quality", [REAL, OTHER_REAL, LABELS], "quality"),
    "class beside target": ("class,age,target", [FLAG, AGE, LABELS], "target"),
    "category beside y": ("category,price,y", [FLAG, PRICE, LABELS], "y"),
    "label beside target": ("label,price,target", [FLAG, PRICE, LABELS], "Target"),
    "y as a coordinate": ("x,y,cluster", [AGE, COUNT, LABELS], "cluster"),
    "class as an input": ("class,age,rescued", [FLAG, AGE, LABELS], "rescued"),
    "a target to regress": ("grade,size,target", [LABELS, REAL, PRICE], 0),
    "headings that are numbers": ("0,1,2", [COUNT, REAL, LABELS], "2"),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_an_unclear_label_column_is_asked_for(tmp_path, name):
    header, columns, label = UNCLEAR[name]
    path = write(tmp_path / "table.csv", header, columns)
    with pytest.raises(ln.DataError, match=r"table\.csv, line 1: .*label= or --label"):
        data.open(path)
    table = data.open(path, label=label)
    np.testing.assert_array_equal(table.labels, LABELS)
    inputs = [column for column in columns if column is not LABELS and column is not NAMES]
    np.testing.assert_array_equal(table.features, np.float32(inputs).T)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", [NAMES, REAL, COUNT]),
        ("", [FLAG, REAL, 2 * FLAG - 1]),
        ("", [FLAG, REAL, 2 * FLAG + 2]),
        ("", [FLAG, REAL, INDEX == 7]),
        ("", [REAL[:8], PRICE[:8]]),
        ("", PIXELS),
        (numbered("pixel{}"), PIXELS),
        ("town,bought,salary", [NAMES, FLAG, PRICE]),
        ("name,height", [[f"n{number}" for number in INDEX], REAL]),
    ],
)
def test_an_input_is_not_taken_for_the_labels(tmp_path, header, columns):
    with pytest.raises(ln.DataError, match="label= or --label"):
        data.open(write(tmp_path / "table.csv", header, columns))


@pytest.mark.parametrize(
    ("label", "message"), [("kind", "no columns are headed 'kind'.*'a', 'b'"), (-3, "no column -3")]
)
def test_a_wrong_label_is_named(tmp_path, label, message):
    with pytest.raises(ln.DataError, match=message):
        data.open(write(tmp_path / "table.csv", "a,b", [REAL, LABELS]), label=label)


def test_a_class_may_be_named_like_a_heading(tmp_path):
    table = data.open(write(tmp_path / "table.data", "", [REAL, np.array(["target", "other", "target"])[LABELS]]))
    assert (len(table), table.classes) == (ROWS, ("other", "target"))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("a,b,kind", [REAL, AGE, LABELS]),
        ("Kind,B,A", [LABELS, AGE, REAL]),
        (",b,kind,a", [INDEX, AGE, LABELS, REAL]),
        ("", [REAL, AGE, LABELS]),
    ],
)
def test_a_test_split_is_read_by_the_columns_of_training(tmp_path, header, columns):
    write(tmp_path / "train.csv", "a,b,kind", [REAL, AGE, LABELS])
    write(tmp_path / "test.csv", header, columns)
    for test in (data.open(tmp_path, "test", label=-1), data.open(tmp_path / "test.csv", label="kind")):
        np.testing.assert_array_equal(test.labels, LABELS)
        np.testing.assert_array_equal(test.features, np.float32([REAL, AGE]).T)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("a,class", [REAL, FLAG]),
        ("id,class,a", [INDEX, FLAG, REAL]),
        ("RowId,class,a", [INDEX, FLAG, REAL]),
        ("", [FLAG, REAL]),
        ("class,a,label", [FLAG, REAL, [""] * ROWS]),
        ("class,a,label", [FLAG, REAL, ["?"] * ROWS]),
        ("class,a,label", [FLAG, REAL, BLACK - 1]),
        ("class,a,label", [FLAG, REAL, BLACK]),
    ],
)
def test_a_table_without_labels_is_no_test_split(tmp_path, header, columns):
    write(tmp_path / "train.csv", "class,a,label", [FLAG, REAL, LABELS])
    write(tmp_path / "test.csv", header, columns)
    with pytest.raises(data.MissingSplitError, match="gives no labels"):
        data.open(tmp_path, "test")
    write(tmp_path / "val.csv", "class,a,label", [FLAG, REAL, LABELS[::-1]])
    np.testing.assert_array_equal(data.open(tmp_path, "test").labels, LABELS[::-1])


def test_a_short_test_split_has_the_numeric_header_of_training(tmp_path):
    write(tmp_path / "train.csv", "0,1,2", [REAL, OTHER_REAL, LABELS])
    write(tmp_path / "test.csv", "0,1,2", [REAL[:2], OTHER_REAL[:2], LABELS[:2]])
    np.testing.assert_array_equal(data.open(tmp_path, "test").labels, LABELS[:2])


def test_kaggles_digits(tmp_path):
    write(tmp_path / "train.csv", "label," + numbered("pixel{}"), [LABELS, *PIXELS])
    write(tmp_path / "test.csv", numbered("pixel{}"), PIXELS)
    write(tmp_path / "sample_submission.csv", "ImageId,Label", [INDEX, BLACK])
    assert data.open(tmp_path).image_shape == (8, 8, 1)
    for place, split in [(tmp_path, "test"), (tmp_path / "test.csv", "train")]:
        with pytest.raises(data.MissingSplitError, match="no column 'label'"):
            data.open(place, split)


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("a,c,label", [REAL, AGE, LABELS], "no column 'b'"),
        ("a,b,c,label", [REAL, AGE, AGE, LABELS], "a column 'c'"),
        ("", [REAL, AGE, AGE, LABELS], "it has 4 columns"),
        ("a,b,label", [REAL, AGE, LABELS + 1], "'3' is not a class"),
        ("a,b,label", [REAL, AGE, NAMES], "is not a number"),
    ],
)
def test_splits_must_agree_in_columns_and_classes(tmp_path, header, columns, message):
    write(tmp_path / "train.csv", "a,b,label", [REAL, AGE, LABELS])
    write(tmp_path / "test.csv", header, columns)
    assert data.open(tmp_path).classes == ("0", "1", "2")
    with pytest.raises(ln.DataError, match=message) as refusal:
        data.open(tmp_path, "test")
    assert not isinstance(refusal.value, data.MissingSplitError)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", [FLAG, REAL, LABELS, OTHER_REAL]),
        ("", [REAL, LABELS, FLAG]),
        ("age,sex,charges", [REAL, NAMES, OTHER_REAL]),
    ],
)
def test_a_column_like_classes_in_the_middle_leaves_the_label_unclear(tmp_path, header, columns):
    with pytest.raises(ln.DataError, match="--label"):
        data.open(write(tmp_path / "table.csv", header, columns))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [2, 0]])
def test_ids_are_left_out_of_both_splits(tmp_path, order):
    header, columns = ["dose", "patient_id", "label"], [REAL, [f"p{number}" for number in INDEX], LABELS]
    write(tmp_path / "train.csv", ",".join(header), columns)
    write(tmp_path / "test.csv", ",".join(header[place] for place in order), [columns[place] for place in order])
    for split in ("train", "test"):
        table = data.open(tmp_path, split)
        np.testing.assert_allclose(table.features, REAL[:, None], rtol=1e-6)
        np.testing.assert_array_equal(table.labels, LABELS)


def test_many_flags_are_no_pixels_beside_which_a_rare_label_is_a_corner(tmp_path):
    flags = np.random.default_rng(0).integers(2, size=(70, ROWS))
    with pytest.raises(ln.DataError, match="--label"):
        data.open(write(tmp_path / "table.csv", "", [*flags, (INDEX % 20 == 0).astype(int)]))


@pytest.mark.parametrize("heading", ["id", "PassengerId"])
def test_a_total_under_the_ids_is_no_sample(tmp_path, heading):
    path = write(tmp_path / "table.csv", f"{heading},label,fare", [[1, 2, "Total"], [0, 1, 1], [1.5, 2, 3.5]])
    with pytest.raises(ln.DataError, match="line 4: 'Total' looks like a summary"):
        data.open(path)
