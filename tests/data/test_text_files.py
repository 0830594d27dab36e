"""Lists and CSV files as people type and save them."""

import numpy as np
import pytest
from support.photo_folders import labels_of, origin, write_picture

import lionet as ln
from lionet import data

NAMES = ["a/one.png", "a/my photo 2.png", "b/été, 3.png"]
LIST = "a/one.png 0\na/my photo 2.png 2\nb/été, 3.png 1\n"
TABLE = "0,1.5,-2\n2,0.25,1200\n1,3,4\n"


def with_form(form):
    return "".join(form.format(name, label, n) for n, (name, label) in enumerate(zip(NAMES, "021", strict=True)))


def savings(text):
    encoded = {name: text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")}
    return encoded | {
        "crlf": text.replace("\n", "\r\n"),
        "cr": text.replace("\n", "\r"),
        "no last line end": text.strip(),
        "blank lines and padding": "\n" + text.replace("\n", " \t\n\n,,\n  "),
        "joined": text.replace("\n", "\n\ufeff") + "\x1a",
        "pasted": f"```\n{text}```\n",
        "comment": "# made on Monday\n" + text,
    }


LISTS = savings(LIST) | {
    "tabs": with_form("{}\t{}\n"),
    "aligned": with_form("{:30}{:>4}\n"),
    "mixed": LIST.replace(" 0", "\t0").replace(" 1", "\xa01"),
    "backslashes": LIST.replace("/", "\\"),
    "dot": with_form("./{} {}\n"),
    "quotes": with_form('"{}" {}\n'),
    "curly quotes": with_form("\u201c{}\u201d {}\n"),
    "quoted lines": with_form('"{} {}"\n'),
    "commas": with_form('"{}","{}",\n'),
    "semicolons": "sep=;\nDatei;Klasse\n" + with_form("{};{}\n"),
    "header": "My photos\n\nfile label\n" + LIST,
    "label first": with_form("{1} {0}\n"),
    "pandas": ",image,label,width\n" + with_form('{2},"{0}",{1}.0,640\n'),
    "decomposed": LIST.replace("é", "e\u0301"),
}
TABLES = savings(TABLE) | {
    "tabs": TABLE.replace(",", "\t"),
    "spaces": TABLE.replace(",", "  "),
    "padded": TABLE.replace(",", " , "),
    "german": "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
    "quoted": '"0","1,5","-2"\n"2","0,25","1200"\n"1","3","4"\n',
    "thousands": TABLE.replace("1200", '"1,200.0"'),
    "german thousands": "0;1,5;-2\n2;0,25;1.200,0\n1;3;4\n",
    "typographic": TABLE.replace("1200", "1\u202f200").replace("-2", "\u2212\uff12"),
    "final commas": TABLE.replace("\n", ",\n"),
    "title and header": "Measurements,,\n\nLabel,a,b\n" + TABLE,
    "header again": "label,a,b\n" + TABLE.replace("1200\n", "1200\nlabel,a,b\n"),
    "pandas": ",a,b,target\n0,1.5,-2,0.0\n1,0.25,1.2E+03,2.0\n2,3,4,1.0\n",
    "savetxt": "# a,b,label\n1.5,-2,0.0e+00\n0.25,1200,2.0e+00\n3,4,1.0e+00\n",
    "names last": "1.5,-2,ant\n0.25,1200,cow\n3,4,bee\n",
}


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate(NAMES):
        write_picture(tmp_path / name, (0, 20 * number, 0))
    return tmp_path


@pytest.mark.parametrize("form", LISTS)
def test_a_list_reads_like_a_clean_one(photos, form):
    dataset = data.open(save(photos / "list.txt", LISTS[form]))
    assert (labels_of(dataset), [origin(dataset.image(index))[1] for index in range(3)]) == ([0, 2, 1], [0, 1, 2])


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_like_a_clean_one(tmp_path, form):
    ((x, y),) = data.Loader(data.open(save(tmp_path / "table.csv", TABLES[form])))
    assert (x.dtype, x.tolist(), y.tolist()) == (np.float32, [[1.5, -2], [0.25, 1200], [3, 4]], [0, 2, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a/one.png", "should be an image's path and then its label"),
        ("a/two.png 1", "there is no file .*two.png"),
        ("a/one.png -1", "the label -1 is not"),
        ("a/one.png 1.5", "the label 1.5 is not"),
        ("a/one.png 99999999999", "the label 99999999999 is not"),
        ("a/one.png l", "the label 'l' is not a number"),
        ("a/one.png N/A", "the label is missing"),
        ("a/one.png 1 2", "it has 3 cells"),
        ("x" * 5000, "at most 4096 characters"),
        ("\0", "not text"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_bad_line_of_a_list_is_named(photos, line, message):
    with pytest.raises(ln.DataError, match=rf"list\.txt, line 5: .*{message}"):
        data.open(save(photos / "list.txt", f"{LIST}\n{line}\n"))


@pytest.mark.parametrize("line", ["a/one.pgn 1", "a/two 1", "a/one.png"])
def test_a_bad_first_line_is_not_taken_for_a_header(photos, line):
    with pytest.raises(ln.DataError, match="line 1: "):
        data.open(save(photos / "list.txt", f"{line}\n{LIST}"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2", "it has 2 values, where 3"),
        ("1,2,3,4", "it has 4 values"),
        ("1,,3", "column 2 holds ''"),
        ("1,2,nan", "column 3 holds 'nan'"),
        ("1,2,1e39", "column 3 holds '1e39'"),
        ("1,1_0,3", "column 2 holds '1_0'"),
        ('1,"1,234",3', "1,234 has a comma, but line 1 has a point"),
        ("Total,4.75,1202", "summary"),
        (",2,3", "the label is missing"),
    ],
)
def test_a_bad_line_of_a_table_is_named(tmp_path, line, message):
    with pytest.raises(ln.DataError, match=rf"table\.csv, line 4: .*{message}"):
        data.open(save(tmp_path / "table.csv", f"{TABLE}{line}\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n", "line 1: the header does not say"),
        ("0,1,2,3\n1,5,5,5\n", "line 1: this may be a header"),
        ("1\t1,234\n0\t5\n", "line 1: the comma in 1,234 may mark"),
        ("cat,1.5\nCat,2\n", "line 2: the label 'Cat' is spelled 'cat'"),
        ("cat,1.5\ncat.,2\n", r"line 2: the label 'cat\.' is spelled 'cat'"),
        ("0,1.5,checked\n1,2.5,fine\n", "line 1: no header says"),
        ("0,1.5,n/a\n1,2.5,3\n", "line 1: column 3 holds 'n/a'"),
        ("cat,x\ncat,1\ndog,2\n", "line 1: "),
        ("\n", "has no lines"),
    ],
)
def test_what_is_unclear_is_not_guessed(tmp_path, text, message):
    with pytest.raises(ln.DataError, match=message):
        data.open(save(tmp_path / "table.csv", text))


def test_named_classes_agree_between_lists(tmp_path):
    for name in ("train/1.png", "train/2.png", "val/1.png"):
        write_picture(tmp_path / name, (0, 20 * name.startswith("val"), 0))
    save(tmp_path / "train.txt", "1.png big dog\n2.png ant\n")
    save(tmp_path / "val.txt", "1.png big dog\n")
    for test in (data.open(tmp_path, "test"), data.open(tmp_path / "val.txt")):
        assert (test.classes, labels_of(test), origin(test.image(0))) == (("ant", "big dog"), [1], (0, 1))
    with pytest.raises(data.MissingSplitError):
        data.open(tmp_path / "train.txt", "test")


def test_rows_of_pixels_are_images(tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (1100, 65))
    header = ",".join(["label", *(f"pixel{n}" for n in range(64))])
    np.savetxt(tmp_path / "mnist_train.csv", rows, "%d", ",", header=header, comments="")
    np.savetxt(tmp_path / "mnist_test.csv", rows[:5, :-1], "%d", ",")
    train = data.open(tmp_path)
    assert labels_of(train) == rows[:, 0].tolist()
    np.testing.assert_array_equal(train.image(-1), rows[-1, 1:].reshape(8, 8, 1))
    with pytest.raises(data.MissingSplitError, match="has one column less"):
        data.open(tmp_path, "test")


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1,2,x\n#DIV/0!,4,y\n",
        "red,1,2\n\n#ff0000,3,4\n",
        "a,b,label\n1,2,x\n3,4,#REF!\n",
        "a.png,cat\na.png,dog\n#N/A,dog\n",
    ],
)
def test_no_row_is_lost_or_mislabelled_for_a_hash(tmp_path, text):
    write_picture(tmp_path / "a.png")
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(ln.DataError, match=r"rows\.csv, line 3: .*#"):
        data.open(tmp_path / "rows.csv")


def test_rows_that_are_commented_out_and_quoted_hashes(tmp_path):
    (tmp_path / "rows.csv").write_text('#notes\n"#f00",1,2\n# red,3,4\n"#0f0",5,6\n')
    table = data.open(tmp_path / "rows.csv")
    assert (table.classes, table.features.tolist()) == (("#0f0", "#f00"), [[1, 2], [5, 6]])


def test_names_of_very_many_digits_are_sorted(tmp_path):
    (tmp_path / "rows.csv").write_text(f"label,a\n{'9' * 5000},1\n{'8' * 50},2\n")
    assert data.open(tmp_path / "rows.csv").labels.tolist() == [1, 0]
