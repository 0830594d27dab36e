"""The scores of `lionet eval` for each class, and the report that it and `lionet train` write."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from support import colours, public_keys, runs
from support.colours import COLOURS, lionet
from support.photo_folders import write_picture

import lionet as ln
from lionet._tools import scores
from lionet._tools.report import curves
from lionet._training import plots

pytestmark = pytest.mark.usefixtures("reference")

NAMES = ["<img src=x onerror=alert(1)>", 'grün" onclick="alert(1)', "</table>&amp;" + "w" * 300]


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return colours.train(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def photos(tmp_path):
    """Classes by number. The first has a damaged file and two red photos, and none is of the second or like it."""
    folders = {"0": [COLOURS["blue"], (170, 20, 70), COLOURS["red"]], "2": [COLOURS["red"]] * 3}
    for folder, shades in folders.items():
        for number, shade in enumerate(shades, 1):
            write_picture(tmp_path / "photos" / folder / f"<b>{number}.png", shade)
    (tmp_path / "photos/0/0.png").write_text("no photo")
    lines = sorted(f"{path.parent.name}/{path.name} {path.parent.name}" for path in tmp_path.glob("photos/*/*"))
    (tmp_path / "photos/list.txt").write_text("\n".join(lines))
    return tmp_path / "photos/list.txt"


def scored(*words):
    return public_keys.parsed("lionet eval", lionet("eval", *words, "--json").stdout)


def fit_table(folder, outputs, loss, targets):
    """A model of rows of two numbers, and its outputs for some."""
    rows = np.random.default_rng(0).random((len(targets), 2), np.float32).round(3)
    model = ln.zoo.create("mlp", outputs)
    ln.fit(model, (rows, targets), epochs=1, loss=loss, out=folder, verbose=False)
    return rows, model(rows).numpy().astype(np.float64)


def write_table(path, rows, labels):
    path.write_text("\n".join(["a,b,label", *(f"{a},{b},{label}" for (a, b), label in zip(rows, labels, strict=True))]))
    return path


def test_each_class_is_scored_and_the_worst_is_printed_first(run, photos):
    found = scored(run, photos, "--skip-damaged", "--batch-size", 4)
    assert found["confusion"] == [[1, 0, 2], [0, 0, 0], [0, 0, 3]]
    assert [list(each.values()) for each in found["per_class"]] == [
        [0, "blue", 1, 1 / 3, 0.5, 3],
        [1, "green", None, None, None, 0],
        [2, "red", 0.6, 1, 0.75, 3],
    ]
    assert found["metrics"] == {"f1": 0.625}
    assert lionet("eval", run, photos, "--skip-damaged").stdout.splitlines()[1:] == [
        "precision  recall      F1    count  class, worst first",
        "   100.0%   33.3%   0.500        3  blue",
        "    60.0%  100.0%   0.750        3  red",
        "accuracy 66.7%",
    ]


def test_a_thousand_classes_keep_the_output_short_and_the_page_small(tmp_path, monkeypatch):
    labels = np.arange(2000) % 1000
    rows, logits = fit_table(tmp_path / "run", 1000, ln.losses.cross_entropy, labels)
    words = [tmp_path / "run", write_table(tmp_path / "rows.csv", rows, labels), "--batch-size", 1000]
    expected = np.zeros((1000, 1000), int)
    np.add.at(expected, (labels, logits.argmax(1)), 1)
    assert scored(*words)["confusion"] == expected.tolist()
    lines = lionet("eval", *words, "--report", tmp_path / "report.html").stdout.splitlines()
    assert len(lines) == 24 and lines[-2].startswith("and 980 more")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(page) < 400_000 and "The 20 of 1,000 classes that are confused most" in page
    monkeypatch.setattr(scores, "MAX_CONFUSION_CLASSES", 999)
    assert scored(*words, "--report", tmp_path / "report.html")["confusion"] is None


def test_a_regression_is_scored_against_labels_that_are_numbers(tmp_path):
    values = np.array([3, 40, 7, 7, 12])
    rows, outputs = fit_table(tmp_path / "run", 1, ln.losses.mse, np.float32(values[:, None]))
    words = [tmp_path / "run", write_table(tmp_path / "rows.csv", rows, values)]
    found, errors = scored(*words, "--report", tmp_path / "report.html"), outputs[:, 0] - values
    mse = (errors**2).mean()
    assert found["metrics"] == pytest.approx(
        {"mae": abs(errors).mean(), "rmse": mse**0.5, "r2": 1 - mse / values.var()}, rel=1e-5
    )
    assert (found["loss"], found["accuracy"], found["per_class"]) == (pytest.approx(mse, rel=1e-5), None, [])
    assert lionet("eval", *words).stdout.endswith(f"\nMAE {abs(errors).mean():.4g}\n")
    assert "<bdi>40</bdi>" in (tmp_path / "report.html").read_text("utf-8").partition("<li>")[2].partition("<li>")[0]


def test_several_labels_are_each_scored_by_their_own_output(run, tmp_path):
    shades, tags = [*COLOURS.values(), (220, 20, 220)], np.float32([[0, 1], [1, 0], [1, 0], [1, 1]])
    images, tagged = np.tile(np.uint8(shades)[:, None, None], (1, 8, 8, 1)), tmp_path / "tagged.npz"
    np.savez(tagged, x=images, y=tags.astype(int), classes=["red", "blue"])
    assert "needs --activation sigmoid" in lionet("eval", run, tagged, status=1).stderr
    found = scored(run, tagged, "--activation", "sigmoid", "--report", tmp_path / "report.html")
    chances = ln.open_model(run, activation="sigmoid").predict(images)[:, [2, 0]]
    expected = np.zeros((2, 2, 2), int)
    np.add.at(expected, (np.arange(2), tags.astype(int), (chances > 0.5) * 1), 1)
    assert found["confusion"] == expected.tolist()
    assert found["loss"] == pytest.approx(-np.log(np.where(tags, chances, 1 - chances)).mean(), rel=1e-4)
    assert [(each["label"], each["count"]) for each in found["per_class"]] == [("red", 3), ("blue", 2)]
    assert "<bdi>no red</bdi>" in (tmp_path / "report.html").read_text("utf-8")


def test_a_run_is_reported_and_evaluated_on_its_validation_split(tmp_path):
    rows, out = np.random.default_rng(0).random((120, 2)), tmp_path / "run"
    table = write_table(tmp_path / "rows.csv", rows, np.arange(120) % 2)
    assert f"wrote {out / 'report.html'}" in lionet("train", "mlp", table, "--epochs", 2, "--out", out).stdout
    found = scored(out, table, "--report", tmp_path / "again.html")
    assert (found["split"], found["samples"], found["loss"]) == ("val", 12, runs.metrics(out)[-1]["test_loss"])
    assert (out / "report.html").read_bytes() == (tmp_path / "again.html").read_bytes()
    assert scored(out / "best.safetensors", table)["split"] == "val"
    assert scored(out, table, "--split", "train")["samples"] == 120
    assert scored(out, write_table(tmp_path / "other.csv", rows[::-1], np.arange(120) % 2))["samples"] == 120


def test_the_validation_split_of_a_part_of_the_data_is_found_again(tmp_path):
    table, out = (
        write_table(tmp_path / "rows.csv", np.random.default_rng(0).random((60, 2)), "ab" * 30),
        tmp_path / "run",
    )
    lionet(
        "train", "mlp", table, "--epochs", 1, "--val-fraction", 0.3, "--max-train", 40, "--max-test", 9, "--out", out
    )
    found = scored(out, table)
    assert (found["split"], found["samples"], found["loss"]) == ("val", 9, runs.metrics(out)[-1]["test_loss"])


def test_a_run_without_a_test_names_a_class_that_it_has_not_learnt(tmp_path):
    table = write_table(tmp_path / "rows.csv", [(0, 1), (1, 0)] * 10 + [(1, 0)], ["a", "b"] * 10 + ["rare"])
    assert "\nlowest training recall: rare 0% of 1\n" in lionet("train", "mlp", table).stdout


@pytest.mark.parametrize("broken", ["write_report", "_tally_own_part"])
def test_a_report_that_fails_leaves_the_run_whole_and_no_stale_page(tmp_path, monkeypatch, broken):
    table = write_table(tmp_path / "rows.csv", [(0, 1), (1, 0)] * 2, "abab")
    words = ["train", "mlp", table, "--epochs", 1, "--out", tmp_path / "run", "--overwrite"]
    last, weights = lionet(*words).stdout.splitlines()[-1], runs.weights(tmp_path / "run")
    monkeypatch.setattr(f"lionet._tools.train.reporting.{broken}", lambda *_: 1 / 0)
    outcome = lionet(*words)
    assert "the run is complete, but its report failed: ZeroDivisionError" in outcome.stderr
    assert (outcome.stdout.splitlines()[-1], runs.weights(tmp_path / "run")) == (last, weights)
    assert not (tmp_path / "run/report.html").exists()


def test_a_bad_name_for_the_report_is_refused_before_any_work(tmp_path):
    assert "does not end in .html" in lionet("eval", "absent", "--report", "rows.csv", status=2).stderr
    assert "folder that exists" in lionet("eval", "absent", "--report", tmp_path / "no/page.html", status=2).stderr


def test_the_curves_of_a_long_or_damaged_log(tmp_path):
    assert curves.render(tmp_path) is None
    lines = [json.dumps({"kind": "epoch", "epoch": n, "loss": 1 / n, "accuracy": 1.0, "lr": 0}) for n in range(1, 5001)]
    (tmp_path / "metrics.jsonl").write_text("\n".join([*lines, "[]", '{"kind": "epoch", "loss": NaN}', '{"kind": "ep']))
    drawn = curves.render(tmp_path)
    assert len(drawn) < 20_000 and "training 0.0002<" in drawn and "training 100.0%<" in drawn


def test_the_page_in_a_browser(run, photos, browser, tmp_path):
    from selenium.webdriver import ActionChains, Keys

    def texts(selector):
        return [each.get_attribute("textContent") for each in browser.find_elements("css selector", selector)]

    (tmp_path / "labels.json").write_text(json.dumps(NAMES))
    words = [run, photos, "--skip-damaged", "--labels", tmp_path / "labels.json"]
    lionet("eval", *words, "--report", tmp_path / "report.html")
    browser.get((tmp_path / "report.html").as_uri())
    assert texts("h2") == ["Classes", "Confusion matrix", "Most confident mistakes", "Training curves"]
    first, second = texts(".classes tbody th")
    assert first == NAMES[0] and second.startswith("</table>&amp;www") and len(second) <= 120
    assert texts(".matrix tbody td") == ["1", "2", "0", "3"]
    assert len(browser.find_element("css selector", ".test polyline").get_dom_attribute("points").split()) == 6
    assert not texts("script, [onerror], [onclick], .source b")

    assert texts(".source") == ["0/<b>3.png", "0/<b>2.png"]
    assert f" {colours.probabilities(run, COLOURS['red'])[2]:.1%}" in texts("li")[0]
    images = browser.find_elements("css selector", "img")
    assert all(image.get_property("naturalWidth") for image in images)
    thumbnail = Image.open(io.BytesIO(base64.b64decode(images[1].get_attribute("src").partition(",")[2])))
    np.testing.assert_allclose(thumbnail.getpixel((0, 0)), (170, 20, 70), atol=3)
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert not browser.get_log("browser")

    labels = np.arange(60) % 30
    rows, _ = fit_table(tmp_path / "many", 30, ln.losses.cross_entropy, labels)
    lionet(
        "eval", tmp_path / "many", write_table(tmp_path / "rows.csv", rows, labels), "--report", tmp_path / "30.html"
    )
    narrow = {"width": 320, "height": 600, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", narrow)
    for page in ("report.html", "30.html"):
        browser.get((tmp_path / page).as_uri())
        assert browser.execute_script(
            "const page = document.documentElement; return page.scrollWidth <= page.clientWidth"
        )
    last_class = browser.find_elements("css selector", ".classes tbody tr")[29]
    assert not last_class.is_displayed()
    ActionChains(browser).send_keys(Keys.TAB, Keys.TAB, Keys.ENTER, Keys.TAB, Keys.TAB).perform()
    assert last_class.is_displayed()
    matrix = browser.switch_to.active_element
    assert matrix.accessible_name == "Confusion matrix"
    assert matrix.get_property("scrollWidth") > matrix.get_property("clientWidth")
