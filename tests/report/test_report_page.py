"""afield report: the command, its files, and the page in a browser."""
# ruff: noqa: F811

import html
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from browsing import MARKUP, browser  # noqa: F401
from PIL import Image
from samples import World, reviews

import afield
from afield.report.diagnosis import diagnose


@pytest.fixture(scope="module")
def small_model(tiny, tmp_path_factory):
    table, folder = reviews(60), tmp_path_factory.mktemp("report") / "model"
    afield.Classifier(tiny("bert")).fit(table["text"], table["label"], table["domain"]).save(folder)
    return folder


def opened(browser, path, width):
    """The page, after checking that it fetched nothing and fits the window."""
    page, address = browser.new_page(viewport={"width": width, "height": 800}), path.as_uri()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not complaints  # which is where a request that the page's policy blocked would show
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def fill_in(path, truth):
    table = pl.read_csv(path)
    assert table["label"].null_count() == len(table)
    table.with_columns(label=pl.Series(np.asarray(truth)[table["row"] - 1])).write_csv(path)
    return table


def advised(result):
    return shlex.split(result.out.splitlines()[-1])[1:]


@pytest.mark.parametrize("width", [1200, 360])
def test_the_users_text_stays_text(browser, tiny, tmp_path, width):
    table = reviews(36).with_columns(pl.col("label", "domain") + "<b>x</b>" + "w" * 90)
    model = afield.Classifier(tiny("bert"))
    model.fit(list(zip(table["text"], table["text"], strict=True)), table["label"], table["domain"])
    pairs = [(MARKUP, "w" * 5000), *((text, text) for text in table["text"][:9])]
    found = diagnose(model, pairs, ["<i>new</i>", *table["label"][:9]])
    found.save(tmp_path / "report.html")
    diagnose(model, pairs).save_to_check(tmp_path / "rows.xlsx")
    assert sorted(afield.read(tmp_path / "rows.xlsx").inputs) == sorted(pairs)
    page = opened(browser, tmp_path / "report.html", width)
    shown = page.inner_text("body")
    assert MARKUP in shown and "<i>new</i>" in shown and "books<b>x</b>" in shown
    assert "w" * 300 not in shown and page.locator("img, script").count() == 0
    assert page.locator("h1").inner_text() == found.verdict.headline


def test_images_have_thumbnails_and_can_be_labelled_elsewhere(browser, run, tiny, photos, tmp_path):
    run("fit", photos, "--encoder", tiny("vit"), "-o", "model")
    (photos / "day" / "red" / "broken.png").write_bytes(b"no image")
    Path("out").mkdir()
    result = run("report", "model", "photos/day", "--to-label", "out/rows.csv")
    page = opened(browser, tmp_path / "report.html", 360)
    assert "1 had no readable input" in page.inner_text("body")
    assert page.locator(".images small").first.inner_text().split()[0].startswith(("red/", "blue/"))
    assert set(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {30}
    table = pl.read_csv("out/rows.csv")
    labels = pl.Series([Path(image).parent.name for image in table["image"]])
    table.with_columns(label=labels).write_csv("out/rows.csv")
    run(*advised(result))
    assert pl.read_csv("predictions.csv").filter(confidence=1).height >= len(table) > 5

    found = diagnose(afield.load("model"), [Image.open(image) for image in table["image"]])
    with pytest.raises(afield.AfieldError, match=r"\.parquet"):
        found.save_to_label("rows.csv")
    found.save_to_label("rows.parquet")
    assert len(afield.read("rows.parquet")) == len(found.to_label) > 0


@pytest.mark.parametrize("english_only", [True, False])
def test_a_new_language_is_bad_if_the_encoder_knows_only_english(
    small_model, monkeypatch, english_only
):
    model = afield.load(small_model)
    if english_only:
        monkeypatch.setattr("afield.encoders.choice.ENGLISH_TEXTS", model.encoder_)
    french = [f"Le gouvernement a annoncé {n} nouvelles mesures pour les écoles" for n in range(9)]
    found = diagnose(model, french)
    assert ("does not know (fr)" in found.summary) == english_only
    assert not english_only or (found.verdict.level, found.accuracy.low) == ("bad", 0)
    assert not diagnose(model, [*reviews(27)["text"], *french]).ood.unreadable


def test_the_labelled_rows_mend_a_model(run):
    world = World(separation=3)
    afield.Classifier("precomputed").fit(*world.sources(30)).save("model")
    # The offset hides as a change of balance, which only labels can tell from it.
    features, labels = world.draw(400, offset=2.2 * (np.eye(24)[0] - np.eye(24)[1]) / 2**0.5)
    texts = [f"text {row}" for row in range(400)]
    pl.DataFrame({"features": features, "text": texts}).write_parquet("new.parquet")
    result = run("report", "model", "new.parquet", "--to-label", "rows.csv")
    table = fill_in("rows.csv", labels)
    assert len(table) == 20 and table["made_from"][0] == texts[table["row"][0] - 1]
    run(*advised(result))
    unaided = afield.load("model").adapt(features).score(features, labels)
    assert (pl.read_csv("predictions.csv")["prediction"] == labels).mean() > unaided + 0.05
    again = ("report", "model", "new.parquet", "--to-label", "rows.csv")
    assert "--force" in run(*again, status=2).err
    assert pl.read_csv("rows.csv")["label"].null_count() == 0
    run(*again, "--force")
    run(*again)  # It is now as afield wrote it.
    assert pl.read_csv("rows.csv")["label"].null_count() == 20


def test_the_printed_commands_lead_through_two_rounds_to_a_promise(run):
    world = World(separation=4)
    afield.Classifier("precomputed").fit(*world.sources(60)).save("my model")
    features, labels = world.draw(400)
    table = pl.DataFrame({"features": features, "shop": np.repeat(["a", "b"], 200)})
    table.write_parquet("new data.parquet")
    Path("predictions.csv").write_text("mine")
    report = ("report", "my model", "new data.parquet", "--domain", "shop")
    run(*report)
    printed = re.findall("<pre>(.*?)</pre>", Path("report.html").read_text("utf-8"))
    write_rows, predict = (shlex.split(html.unescape(command))[1:] for command in printed)
    run(*write_rows)
    book = openpyxl.load_workbook("rows.xlsx")
    for row, label, *_ in book.active.iter_rows(min_row=2):
        label.value = int(labels[row.value - 1])
    book.save("rows.xlsx")
    run(*predict)
    assert Path("predictions.csv").read_text() == "mine" and Path("predictions-2.csv").exists()

    result = run(*report, "--labels", "rows.xlsx", "--to-check", "checks.csv")
    assert "not a promise" in result.out
    checks = pl.read_csv("checks.csv").group_by("domain", maintain_order=True).head(90)
    checks.write_csv("checks.csv")
    fill_in("checks.csv", labels)
    run(*advised(result))
    predicted = pl.read_csv("predictions-3.csv").with_columns(label=labels).filter(review=False)
    assert len(predicted) > 300 and (predicted["prediction"] == predicted["label"]).mean() > 0.95
    result = run(*report, "--labels", "rows.xlsx", "--labels", "checks.csv")
    assert result.out.count("Measured accuracy") == result.out.count("The checks promise") == 2
    assert Path("report.html").read_text("utf-8").count("It has learnt from") == 2


def test_the_first_screen_is_plain_and_a_print_has_everything(browser, run, small_model, tmp_path):
    from pypdfium2 import PdfDocument

    reviews(120, seed=1).filter(pl.col("domain") != "tools").write_csv("new.csv")
    run("report", small_model, "new.csv")
    page = opened(browser, tmp_path / "report.html", 1200)
    top = page.inner_text("body").partition("Share of each class")[0]
    assert "What can be accepted" in top and not re.search("MMD|feature|held.out|logit", top)
    page.locator("article").last.get_by_text("Overview").click()
    assert page.locator(".overview").bounding_box()["y"] > 0
    sheets = PdfDocument(page.pdf(format="A4"))
    printed = " ".join(" ".join(sheet.get_textpage().get_text_range() for sheet in sheets).split())
    wanted = page.locator(".rows p, h2, figcaption, td.number").all_inner_texts()
    assert len(wanted) > 80
    for text, times in Counter(" ".join(text.split()) for text in wanted).items():
        assert printed.count(text) >= times


def test_a_taught_new_class_is_a_class_and_a_full_table_leaves_nothing_to_check(run, small_model):
    table = reviews(30, seed=1).drop("domain")
    table.drop("label").write_csv("new.csv")
    table[:3].with_columns(label=pl.Series(["good", "bad", "odd"])).write_csv("mine.csv")
    result = run("report", small_model, "new.csv", "--labels", "mine.csv", "--to-label", "rows.csv")
    assert "'good', 'odd'" in result.out and "not classes" not in result.err
    table.write_csv("mine.csv")
    result = run("report", small_model, "new.csv", "--labels", "mine.csv", "--to-check", "no.csv")
    assert "Measured" in result.out and "not written" in result.err and not Path("no.csv").exists()


def test_row_numbers_count_blank_rows(run, small_model):
    lines = [f"{row},{text}" for row, text in enumerate(reviews(9)["text"], 1)]
    lines[2] = lines[5] = ","
    Path("new.csv").write_text("\n".join(["id,text", *lines]))
    run("report", small_model, "new.csv", "--to-check", "rows.csv")
    written = [f"{row},{text}" for row, text in pl.read_csv("rows.csv")["row", "text"].rows()]
    assert sorted(written) == [line for line in lines if line != ","]
    assert set(re.findall(r">row (\d)<", Path("report.html").read_text("utf-8"))) == set("1245789")


def test_each_domain_is_judged_and_labelled_by_itself(run, small_model):
    table = reviews(90, seed=1).rename({"text": "body", "label": "mood"})
    table = table.with_columns(pl.col("domain").replace(table["domain"][0], None))
    table.write_csv("new.csv")
    result = run("report", small_model, "new.csv", "--text", "body", "--to-label", "rows.csv")
    model, page = afield.load(small_model), Path("report.html").read_text("utf-8")
    for (domain,), rows in table.group_by("domain"):
        assert f"{domain or 'unnamed'}: {diagnose(model, rows['body']).summary}" in result.out
    assert page.count("<article") == 3 and "With labels" not in page
    written = fill_in("rows.csv", table["mood"])
    assert written["text"].equals(table["body"][written["row"] - 1], check_names=False)
    assert advised(result)[2:4] == ["new.csv", "--text=body"] and "--text=body" in page
    run(*advised(result))
    predicted = pl.read_csv("predictions.csv")[written["row"] - 1]
    assert written["domain"].n_unique() == 3 and (predicted["confidence"] == 1).all()
    assert predicted["prediction"].equals(predicted["mood"], check_names=False)


@pytest.mark.parametrize(("strange", "effect"), [(3, "count as errors"), (12, "there is no score")])
def test_a_label_that_is_no_class_is_named(run, strange, effect):
    world = World()
    afield.Classifier("precomputed").fit(*world.sources(4)).save("model")
    features, labels = world.draw(12)
    labels = ["other"] * strange + list(map(str, labels[strange:]))
    pl.DataFrame({"features": features, "label": labels}).write_parquet("new.parquet")
    result = run("report", "model", "new.parquet")
    assert result.err.count("'other'") == 1 and effect in result.err
    assert ("labelled rows show" in result.out) == (strange < 12)
    assert "is not a class" in Path("report.html").read_text("utf-8")


def test_the_overview_goes_by_each_domains_labels(run):
    world = World(separation=4)
    afield.Classifier("precomputed").fit(*world.sources(60)).save("model")
    features, labels = world.draw(200)
    labels[100:] = 1 - labels[100:]
    domains = np.repeat(["kept", "swapped"], 100)
    table = pl.DataFrame({"features": features, "label": labels, "domain": domains})
    table.write_parquet("new.parquet")
    assert "swapped: Do not trust" in run("report", "model", "new.parquet").out
    overview = Path("report.html").read_text("utf-8").partition("<article")[0]
    assert "<h1>Do not trust" in overview and overview.count("measured, ") == 2


def test_a_long_file_of_many_classes_makes_a_small_page(run):
    world = World(classes=40, width=40, separation=5)
    model = afield.Classifier("precomputed").fit(*world.sources(100))
    model.save("model")
    features, labels = world.draw(9000)
    order = np.argsort(labels)  # The first rows alone would mislead.
    features, labels = features[order], labels[order]
    pl.DataFrame({"features": features, "label": labels}).write_parquet("new.parquet")
    result = run("report", "model", "new.parquet")
    found = diagnose(model, features, labels)
    assert found.verdict.headline in result.out and f"{found.measured.accuracy:.1%}" in result.out
    assert min(found.class_shares.values()) > 0.005
    page = Path("report.html").read_text("utf-8")
    assert re.search(r"2,0\d\d of the 9,000 rows", page) and len(page) < 120_000


def test_only_the_largest_of_many_domains_are_covered(run):
    world = World()
    afield.Classifier("precomputed").fit(*world.sources(4)).save("model")
    domains = np.repeat([f"shop {number}" for number in range(10)], np.arange(1, 11))
    pl.DataFrame({"features": world.draw(55)[0], "domain": domains}).write_parquet("new.parquet")
    result = run("report", "model", "new.parquet")
    assert re.findall(r"shop (\d):", result.out) == list("98765432")
    assert "leaves out 'shop 1', 'shop 0'" in result.err
    assert "Left out: <bdi>shop 1</bdi>, <bdi>shop 0</bdi>." in Path("report.html").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "new.csv"], "also an input"),
        (["-o", "report.pdf"], "in .html"),
        (["-o", "nowhere/report.html"], "does not exist"),
        (["--to-label", "new.csv"], "also an input"),
        (["--to-label", "report.html"], "End it in .csv"),
        (["--correction", "best"], "no correction 'best'"),
        (["--balance", "fine=1"], "no class 'fine'"),
    ],
)
def test_a_mistake_writes_nothing(run, small_model, tmp_path, arguments, cause):
    reviews(6).select("text").write_csv("new.csv")
    before = Path("new.csv").read_bytes()
    assert cause in run("report", small_model, "new.csv", *arguments, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]
    assert Path("new.csv").read_bytes() == before


def printed_commands():
    printed = re.findall("<pre>(.*?)</pre>", Path("report.html").read_text("utf-8"))
    return [shlex.split(html.unescape(command))[1:] for command in printed]


def test_the_printed_commands_take_a_correction_that_can_use_labels(run, small_model):
    table = reviews(30, seed=1)
    table.select("text").write_csv("new.csv")
    result = run("report", small_model, "new.csv", "--correction", "mean", "--to-label", "rows.csv")
    fill_in("rows.csv", table["label"])
    assert "--correction=safe" in advised(result)
    run(*advised(result))


@pytest.mark.parametrize(
    ("labels", "last"), [(["0", "1"], "mine.csv"), (["[1, 0]", "[0, 1]"], "labels.csv")]
)
def test_the_page_is_given_a_table_that_it_can_write(run, tiny, labels, last):
    table = reviews(20).select("text")
    afield.Classifier(tiny("bert")).fit(table["text"], [0, 1] * 10).save("model")
    table.write_csv("new.csv")
    table[:2].with_columns(label=pl.Series(labels)).write_csv("mine.csv")
    run("report", "model", "new.csv", "--labels", "mine.csv")
    label = printed_commands()[0]
    assert label[0] == "label" and "mine.csv" in label and label[-3] == last


def test_the_page_is_never_advised_for_precomputed_features(run):
    world = World()
    features, labels = world.draw(6)
    model = afield.Classifier("precomputed").fit(*world.sources(4))
    model.adapt(features, labels).save("model")
    pl.DataFrame({"features": features}).write_parquet("new.parquet")
    run("report", "model", "new.parquet")
    assert [command[0] for command in printed_commands()] == ["report", "predict"]
