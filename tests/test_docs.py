"""The docs' examples run."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import WORDS, reviews
from typer.main import get_command

import afield
from afield.cli import app
from afield.encoders import choice
from afield.methods.registry import METHODS, make_method

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.fixture
def new(tiny, tmp_path, monkeypatch):
    """Write the files that the examples name."""
    monkeypatch.setattr(choice, "ENGLISH_TEXTS", tiny("bert"))
    monkeypatch.setattr(choice, "IMAGES", tiny("vit"))
    monkeypatch.chdir(tmp_path)
    table = reviews(40, seed=1)
    reviews(90).write_csv("labelled.csv")
    table.select("text").write_csv("new.csv")
    return table


@pytest.fixture
def follow(new, run):
    """Type a page's commands, and return what they print. Those that serve are tested elsewhere."""

    def commands(page):
        said = ""
        for line in "".join(examples(page, "sh")).replace("\\\n", "").splitlines():
            if line.startswith("# Fill in"):
                for file in re.findall(r"\w+\.xlsx", line):
                    rows = pl.read_excel(file).drop("label", "domain", strict=False)
                    truth = new.unique("text").select("text", "label")
                    rows.join(truth, on="text", maintain_order="left").write_excel(file)
            elif line.startswith("afield") and line.split()[1] not in ("serve", "label"):
                briefly = ["--set=steps=20"] * line.startswith("afield evaluate")
                said += run(*shlex.split(line, comments=True)[1:], *briefly).out
        return said

    return commands


def run_page(page):
    names = {"__name__": __name__, "ask": lambda row: reviews(40, seed=1)["label"][int(row)]}
    exec("\n".join(examples(page, "python")), names)
    return names


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/methods.md", "docs/guides/scikit-learn.md"]
)
def test_the_examples_predict(page, new):
    assert (run_page(page)["labels"] == new["label"].to_numpy()).mean() > 0.7


def test_the_readmes_commands_run(follow, new):
    new.head(5).write_csv("mine.csv")
    follow("README.md")
    assert (pl.read_csv("predictions.csv")["prediction"] == new["label"]).mean() > 0.7


def test_the_guide_to_a_new_domain_can_be_followed(follow, new, photos):
    table = reviews(90)
    table.select(Ticket="text", Team="label", Product="domain").write_excel("labelled.xlsx")
    new.select(Ticket="text").write_excel("new.xlsx")
    table.select(Titre="domain", Article="text", Rubrique="label").write_csv("articles.csv")
    shutil.copytree(photos / "day" / "red", "new-photos")
    assert "Learnt from" in follow("docs/guides/new-domain.md")
    routed = pl.read_excel("routed.xlsx")
    assert routed.columns == ["Ticket", "prediction", "confidence", "unknown", "review"]
    assert (routed["prediction"] == new["label"]).mean() > 0.9
    assert set(pl.read_csv("photos.csv")["prediction"]) == {"red"}


def test_the_guide_from_class_names_can_be_followed(follow, new):
    names = {"text": [" ".join(words) for words in WORDS.values()], "label": list(WORDS)}
    pl.DataFrame(names).write_csv("classes.csv")
    new.head(6).select("text", "label").write_csv("mine.csv")
    assert "Expect" not in follow("docs/guides/from-class-names.md")
    assert (pl.read_csv("predictions.csv")["prediction"] == new["label"]).mean() > 0.7


def test_the_guide_to_class_shares_can_be_followed(follow, new, text_model):
    text_model.save("model")
    new.drop("label").write_csv("markets.csv")
    assert follow("docs/guides/class-shares.md").count("Estimated class shares in") == 6
    low, high = run_page("docs/guides/class-shares.md")["intervals"]["good"]
    assert low < 0.5 < high


def test_the_guide_to_tags_can_be_followed(follow, photos):
    Path("uploads").mkdir()
    tasks = []
    for number, file in enumerate(sorted(photos.rglob("*.png"))):
        shutil.copy(file, f"uploads/{number}.png")
        tags = [file.parent.name, *["dark"] * (file.parts[-3] == "night")]
        result = {"type": "choices", "from_name": "tags", "value": {"choices": tags}}
        data = {"image": f"/data/upload/1/{number}.png"}
        tasks.append({"id": number, "data": data, "annotations": [{"result": [result]}]})
    Path("export.json").write_text(json.dumps(tasks))
    shutil.copytree(photos / "night" / "red", "new-photos")
    follow("docs/guides/tags.md")
    written = [json.loads(cell) for cell in pl.read_csv("tags.csv")["prediction"]]
    for tags in (written, run_page("docs/guides/tags.md")["tags"]):
        assert sum(set(each) == {"red", "dark"} for each in tags) >= 4


def test_the_guide_to_tuning_can_be_followed(follow, tiny, monkeypatch):
    monkeypatch.setattr(choice, "ENGLISH_PAIRS", tiny("roberta"))
    pairs = reviews(300).select("label", "domain", premise="text", hypothesis=pl.lit("the plot"))
    pairs.write_csv("pairs.csv")
    pairs.drop("label").head(20).write_csv("new-pairs.csv")
    assert re.search("tuned|frozen", follow("docs/guides/tune-and-deploy.md"))
    assert (pl.read_csv("predictions.csv")["prediction"] == pairs["label"][:20]).mean() > 0.7
    assert Path("exported/model.onnx").exists()


def test_the_research_guide_can_be_followed(follow, photos, monkeypatch, capfd):
    page = "docs/guides/research.md"
    photos.rename("pacs")
    Path("mine.py").write_text(examples(page, "python")[0])
    monkeypatch.setattr(sys, "path", list(sys.path))
    follow(page)
    monkeypatch.delitem(sys.modules, "mine")
    rows = re.findall(r"^(\w+) &.*\\pm", Path("table.tex").read_text("utf-8"), re.M)
    assert rows == ["ERM", "CORAL", "DDN", "SoftWorst"]
    run_page(page)
    assert "Ours, sharper &" in capfd.readouterr().out


def test_the_reports_example_runs(new):
    run_page("docs/api.md")
    run_page("docs/report.md")
    assert "Expected accuracy" in Path("report.html").read_text("utf-8")


def test_the_evaluation_examples_run(new):
    run_page("docs/evaluation.md")
    assert "| co4s | mean" in Path("table.md").read_text("utf-8")
    Path("spec.toml").write_text(examples("docs/evaluation.md", "toml")[0])
    first, second = afield.sweep("spec.toml", "out").experiments.values()
    assert (len(first.results), first.failures, second.failures) == (4 * 2 * 2 * 3, [], [])


def test_every_setting_is_in_the_methods_page():
    page = (ROOT / "docs/methods.md").read_text("utf-8")
    for name in METHODS.keys() - {"auto"}:
        assert not [word for word in (name, *vars(make_method(name))) if f"`{word}`" not in page]


def test_the_reference_names_every_command_option_and_public_name():
    commands, api = (
        (ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "api.md")
    )
    offered = get_command(app).commands
    options = {p.opts[0] for c in offered.values() for p in c.params if p.opts[0].startswith("-")}
    assert set(re.findall(r"--[a-z-]+[a-z]", commands)) == options | {"--help", "--version"}
    assert not [name for name in offered if f"`afield {name}" not in commands]
    public = [*afield.__all__, *afield.Classifier().get_params()]
    assert not [name for name in public if not re.search(f"`{name}[`(]", api)]


def test_links_lead_to_files_and_headings():
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for link, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {link}#{anchor}"
