"""afield label, as a user meets it: a process, and its page in Chromium."""

import html
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import polars as pl
import pytest
from browsing import MARKUP, browser  # noqa: F401
from samples import WORDS, reviews

import afield
from afield.deploy.batch.prediction import PredictSettings
from afield.io.options import ReadOptions
from afield.labelling.project import Project

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


@pytest.fixture
def start(run):
    """Start the command in the test's folder. Return its process and its address."""
    processes = []

    def started(*arguments):
        command = [sys.executable, "-m", "afield", "label", "--port", "0", *map(str, arguments)]
        processes.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return process, re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]

    yield started
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def visit(browser):  # noqa: F811
    """Open a tab, which must raise no error and ask no other site for anything."""
    pages, faults = [], []

    def visited(address, **settings):
        pages.append(page := browser.new_page(**settings))
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: address in asked.url or faults.append(asked.url))
        page.goto(address)
        expect(page.locator("#question")).to_be_visible()
        return page

    yield visited
    for page in pages:
        page.close()
    assert not faults


def shown(page):
    return page.text_content("#input")


def press(page, key, saved):
    """Press a key, and wait until the page has moved on with this many labels."""
    place = page.text_content("#place")
    page.keyboard.press(key)
    expect(page.locator("#place")).not_to_have_text(place)
    expect(page.locator("#saved")).to_contain_text(re.compile(rf"^{saved} label"))


def labels_in(path):
    data = afield.read(path)
    return {text: label for text, label in zip(data.inputs, data.labels, strict=True) if label}


def test_two_rounds_of_two_domains_with_a_restart(start, visit, run, text_model):
    text_model.save("model")
    table = reviews(150, seed=3).filter(pl.col("domain") != "tools")
    table.drop("label").write_csv("new.csv")
    truth, given = dict(table["text", "label"].rows()), {}

    def answer(page, count):
        for _ in range(count):
            given[shown(page)] = label = truth[shown(page)]
            press(page, str(["bad", "good"].index(label) + 1), len(given))
            assert labels_in("mine.csv") == given

    run("report", "model", "new.csv")
    printed = re.findall("<pre>(.*?)</pre>", Path("report.html").read_text("utf-8"))
    label, predict = (shlex.split(html.unescape(command))[1:] for command in printed)
    assert label[0] == "label" and "labels.csv" in label
    label, predict = ([w.replace("labels.csv", "mine.csv") for w in c] for c in (label, predict))

    process, address = start(*label[1:])
    page = visit(address)
    assert page.text_content("#purpose") == "Teaching" and "%" in page.text_content("#choices")
    answer(page, 12)
    page.reload()
    last = list(given)[-1]
    expect(page.locator("#undo")).to_be_enabled()
    del given[last]
    press(page, "Backspace", 11)
    assert shown(page) == last and labels_in("mine.csv") == given

    process.kill()
    process.wait()
    page.keyboard.press("1")
    expect(page.locator("#problem")).to_contain_text("not running")
    assert shown(page) == last

    # As a spreadsheet would: another order, another delimiter, and a column of the user's own.
    edited = pl.read_csv("mine.csv").reverse().with_columns(notes=pl.lit("seen; fine"))
    edited.write_csv("mine.csv", separator=";")
    page = visit(start(*label[1:])[1])
    page.select_option("#domain", "books")
    expect(page.locator("#place")).to_contain_text("books")
    while page.text_content("#purpose") == "Teaching":
        answer(page, 1)
    assert 16 <= len(given) < 25
    assert "%" not in page.text_content("#choices") and not page.locator(".current").count()
    answer(page, 13)
    written = pl.read_csv("mine.csv", separator=";")
    assert written["notes"].count() == len(edited) and set(written["domain"]) == {"books", "films"}
    expect(page.locator("#accuracy")).to_contain_text("Measured with 13 checks")

    with page.expect_download() as download:
        page.click("#download")
    assert "13 checks" in run(*predict).out
    assert Path(download.value.path()).read_bytes() == Path("predictions.csv").read_bytes()
    predicted = dict(pl.read_csv("predictions.csv")["text", "prediction"].rows())
    assert given.items() <= predicted.items()


def test_pairs_by_keyboard_in_two_tabs_on_a_phone(start, visit, tiny):
    table = reviews(40)
    pairs = [(f"={text} {MARKUP}", f"{text} {'w' * 300}") for text in table["text"]]
    afield.Classifier(tiny("bert")).fit(pairs, table["label"] + "<b>").save("model")
    pl.DataFrame(pairs, ["text", "text_pair"], orient="row").write_parquet("new.parquet")
    _, address = start("model", "new.parquet", "--labels", "mine.xlsx")
    page = visit(address, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert MARKUP in shown(page) and "good<b>" in page.text_content("#choices")
    assert not page.locator("main img, main b").count() and page.title() == "afield label"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 21, 27)"

    skipped = shown(page)
    press(page, "Space", 0)
    press(page, "0", 1)
    page.keyboard.type("odd 1s")
    press(page, "Enter", 2)
    expect(page.locator("#choices")).to_contain_text("odd 1s")
    other = visit(address)
    other.keyboard.type("goo")
    press(other, "Enter", 3)
    page.evaluate("window.dispatchEvent(new Event('focus'))")
    expect(page.locator("#place")).to_have_text(other.text_content("#place"))
    press(page, "1", 4)
    saved = labels_in("mine.xlsx")
    assert list(saved.values()) == ["none of these", "odd 1s", "good<b>", "bad<b>"]
    assert set(saved) <= set(pairs) and skipped not in map("".join, saved)

    Path("~$mine.xlsx").touch()
    row = shown(page)
    page.keyboard.press("1")
    expect(page.locator("#problem")).to_contain_text("open in a spreadsheet")
    assert shown(page) == row and labels_in("mine.xlsx") == saved


def test_images_are_shown_and_nothing_else_is_served(start, visit, run, tiny, photos):
    run("fit", photos, "--encoder", tiny("vit"), "-o", "model")
    (photos / "day" / "red" / "broken.png").write_bytes(b"no image")
    _, address = start("model", "photos/day", "--labels", "mine.csv")
    page = visit(address)
    expect(page.locator("#input img")).to_have_js_property("naturalWidth", 30)
    image, place = page.get_attribute("#input img", "src"), page.text_content("#place")
    press(page, "1", 1)
    assert pl.read_csv("mine.csv")["image", "label"].rows() == [(f"photos/day/{place}", "blue")]
    assert "1 label" in run("predict", "model", "photos/day", "--labels", "mine.csv").err

    with httpx.Client(base_url=address, trust_env=False) as client:
        assert client.get(image).headers["cross-origin-resource-policy"] == "same-origin"
        for path in ("mine.csv", "images/mine.csv", "images/..%2Fmine.csv", "..%2Fapp.py", "docs"):
            assert client.get(path).is_client_error
        answer = {"id": image.split("/")[1], "labels": ["red"]}
        for headers in ({"Origin": "http://example.com"}, {"Host": "example.com"}):
            assert client.post("answer", json=answer, headers=headers).status_code == 403
            assert client.get(image, headers=headers).status_code == 403
    assert pl.read_csv("mine.csv")["label"].to_list() == ["blue"]


def test_several_labels_a_row(start, visit, run, tiny):
    table = reviews(120)
    tags = [[label, domain] for label, domain in table["label", "domain"].rows()]
    afield.Classifier(tiny("bert")).fit(table["text"], tags).save("model")
    reviews(40, seed=1).select("text").write_csv("new.csv")
    page = visit(start("model", "new.csv", "--labels", "mine.csv")[1])
    ticked = set(page.locator("#choices [aria-pressed=true] bdi").all_text_contents())
    page.keyboard.press("1")
    page.keyboard.type("urgent")
    page.keyboard.press("Enter")
    press(page, "Enter", 1)
    press(page, "0", 2)
    first, second = map(json.loads, pl.read_csv("mine.csv")["label"])
    assert set(first) == ticked ^ {"bad", "urgent"} and second == [] and ticked & set(WORDS)
    run("predict", "model", "new.csv", "--labels", "mine.csv", "-o", "out.jsonl")
    assert "urgent" in Path("out.jsonl").read_text("utf-8")


def test_a_new_class_reaches_every_domain_and_earlier_tables_count(text_model, tmp_path):
    table, names = reviews(90, seed=3), [str(tmp_path / f"{n}.csv") for n in ("new", "old", "mine")]
    table.drop("label").write_csv(names[0])
    odd = pl.DataFrame({"text": ["drill blade drill"], "label": ["odd"], "domain": ["tools"]})
    pl.concat([table.filter(domain="books").head(3), odd]).write_csv(names[1])
    settings = PredictSettings(min_accuracy=0.9)
    session = Project(text_model, names[:1], ReadOptions(), names[1:], settings).open_session()
    state = session.state("films", "teach")
    assert state["classes"] == ["bad", "good", "odd"] and state["labels"] == 4
    assert {name for name, _ in state["cards"][0]["guesses"]} == {"bad", "good", "odd"}
    assert [domain["taught"] + domain["checks"] for domain in state["domains"]] == [3, 0, 0]
    session.answer(state["cards"][0]["id"], ["good"])
    assert len(labels_in(names[2])) == 1 and len(labels_in(names[1])) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["new.csv", "--labels", "new.csv"], "also an input"),
        (["new.csv", "--labels", "mine.pdf"], ".csv, .tsv or .xlsx"),
        (["new.csv", "--labels", "nowhere/mine.csv"], "does not exist"),
        (["new.csv", "--labels", "mine.csv", "--min-accuracy", "95"], "give 0.95"),
        (["-", "--labels", "mine.csv"], "give it a file"),
    ],
)
def test_a_mistake_is_named_before_anything_is_encoded(run, text_model, encoded, arguments, cause):
    text_model.save("model")
    reviews(6).write_csv("new.csv")
    encoded.clear()
    assert cause in run("label", "model", *arguments, "--port", "0", status=2).err
    assert not encoded and not Path("mine.csv").exists()


def test_no_accuracy_is_shown_when_every_row_was_taught(start, browser, text_model):  # noqa: F811
    table = reviews(8, seed=3).drop("domain")
    text_model.adapt(table["text"], table["label"]).save("model")
    table.drop("label").write_csv("new.csv")
    with browser.new_page() as page:
        page.goto(start("model", "new.csv", "--labels", "mine.csv")[1])
        expect(page.locator("#accuracy")).to_contain_text("Every row has your label")
        assert "%" not in page.inner_text("#accuracy")
