"""The command line, as a user runs it."""

import io
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from samples import World, reviews

import afield

NEW = reviews(90, seed=1)


@pytest.fixture
def model(text_model, tmp_path):
    text_model.save(tmp_path / "model")
    NEW.write_csv(tmp_path / "new.csv")
    return "model"


def table_of(result):
    return pl.read_csv(io.StringIO(result.out), infer_schema=False)


def test_fit_then_predict_on_unlabelled_rows(run, tiny):
    reviews().write_csv("train.csv")
    NEW.select(id=pl.lit("007"), Text="text", prediction=pl.lit("NA")).write_csv("new.csv")
    said = run("fit", "train.csv", "-o", "runs/model", "--encoder", tiny("bert")).out
    assert "180 rows: 2 classes, 3 domains" in said
    assert "Expect a macro-F1" in said
    result = run("predict", "runs/model", "new.csv", "--probabilities")
    table = table_of(result)
    ours = ["afield_prediction", "confidence", "unknown", "probability_bad", "probability_good"]
    assert table.columns == ["id", "Text", "prediction", *ours]
    assert table.row(0)[:3] == ("007", NEW["text"][0], "NA")
    assert (table["afield_prediction"] == NEW["label"]).mean() > 0.85
    assert "Estimated class shares" in result.err


def test_predict_reads_the_columns_that_fit_was_told(run, tiny):
    def named(table):
        return table.select(Subject="text", Body=pl.lit("the"), Stars="label", Shop="domain")

    named(reviews()).write_csv("train.csv")
    named(NEW).with_columns(text=pl.lit("the plot")).rename(str.upper).write_csv("new.csv")
    columns = ["--text", "Subject", "--text", "Body", "--label", "Stars", "--domain", "Shop"]
    run("fit", "train.csv", "-o", "model", "--encoder", tiny("bert"), *columns)
    assert run("predict", "model", "new.csv") == run("predict", "model", "new.csv", *columns)
    assert (
        table_of(run("predict", "model", "new.csv", "--text", "text"))["prediction"].n_unique() == 1
    )
    NEW.select("text").write_csv("plain.csv")
    assert (
        table_of(run("predict", "model", "plain.csv"))["prediction"] == NEW["label"]
    ).mean() > 0.8


def test_predict_reads_the_columns_that_fit_guessed(run, tiny):
    reviews().select(Article="text", Rubrique="label").write_csv("train.csv")
    run("fit", "train.csv", "-o", "model", "--encoder", tiny("bert"))
    NEW.select(Article="text").write_csv("alone.csv")
    NEW.select(Article="text", text=pl.lit("the plot")).write_csv("beside.csv")
    for file in ("alone.csv", "beside.csv"):
        assert (table_of(run("predict", "model", file))["prediction"] == NEW["label"]).mean() > 0.8


def test_a_column_that_had_no_name_is_not_remembered(run, tiny):
    reviews().select("label", "text").write_csv("train.csv", include_header=False)
    run("fit", "train.csv", "-o", "model", "--encoder", tiny("bert"))
    NEW.with_row_index().select("text", "index").write_csv("new.csv", include_header=False)
    assert (table_of(run("predict", "model", "new.csv"))["prediction"] == NEW["label"]).mean() > 0.8


def test_predict_replaces_its_own_output_but_nobodys_labels(run, model):
    for _ in range(2):
        assert "Wrote 90 rows" in run("predict", model, "new.csv", "-o", "out.xlsx").out
    NEW.rename({"label": "Sentiment"}).write_excel("mine.xlsx")
    assert "--force" in run("predict", model, "new.csv", "-o", "mine.xlsx", status=2).err
    assert pl.read_excel("mine.xlsx").columns == ["text", "Sentiment", "domain"]
    run("predict", model, "new.csv", "-o", "mine.xlsx", "--force")
    assert "prediction" in pl.read_excel("mine.xlsx").columns


@pytest.mark.parametrize(
    "command", ["predict model plain.csv", "evaluate new.csv", "embed new.csv"]
)
@pytest.mark.parametrize("labelled", [None, 0, 5])
def test_labels_typed_beside_predictions_are_kept(command, labelled, run, model):
    labels = [] if labelled is None else [pl.when(pl.row_index() < labelled).then("label")]
    NEW.select("text", *labels).write_csv("plain.csv")
    run("predict", model, "plain.csv", "-o", "out.csv")
    run("predict", model, "plain.csv", "-o", "out.csv")
    pl.read_csv("out.csv").with_columns(label=NEW["label"]).write_csv("out.csv")
    assert "--force" in run(*command.split(), "-o", "out.csv", status=2).err


def test_a_label_with_a_stray_stop_is_its_class(run, model):
    NEW.with_columns(pl.col("label") + ".").write_csv("stops.csv")
    assert run("predict", model, "stops.csv").err == run("predict", model, "new.csv").err


def test_features_of_texts_cut_to_another_length_are_refused(run, tiny):
    reviews().write_csv("train.csv")
    embed = ("embed", "train.csv", "--encoder", tiny("bert"), "-o")
    run(*embed, "whole.parquet")
    run(*embed, "cut.parquet", "--max-length", 4)
    run("fit", "whole.parquet", "-o", "model")
    assert "--max-length 4" in run("predict", "model", "cut.parquet", status=2).err


def test_the_printed_shares_are_those_of_the_rows_predicted(run, model):
    NEW.drop("domain").write_csv("all.csv")
    run("adapt", model, "all.csv", "-o", "local")
    pl.DataFrame({"text": ["great lovely fine"] * 3 + ["awful dull poor"]}).write_csv("few.csv")
    said = run("predict", "local", "few.csv").err
    share, low, high = map(int, re.search(r"good (\d+)% \((\d+)% to (\d+)%\)", said).groups())
    assert 50 < share <= high and low <= 75 <= high


def test_fit_names_a_class_that_looks_like_a_slip(run, tiny):
    pl.concat([reviews(), NEW.head(1).with_columns(label=pl.lit("goood"))]).write_csv("train.csv")
    result = run("fit", "train.csv", "-o", "model", "--encoder", tiny("bert"))
    assert "If it should be 'good'" in result.err
    assert "goood (1)." in result.out


@pytest.mark.parametrize(
    "command",
    [
        "fit new.csv -o m --domain a --domain=b",
        "fit new.csv -o m --output n",
        "predict model new.csv --correction none --correction safe",
        "evaluate new.csv --seeds 1 --seeds 2",
    ],
)
def test_a_repeated_option_is_refused(command, run, model):
    assert "is given 2 times" in run(*command.split(), status=2).err


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_output_stays_when_no_row_is_usable(command, run, tiny, photos, tmp_path):
    run("fit", photos, "-o", "model", "--encoder", tiny("vit"))
    pl.DataFrame({"image": list(map(str, photos.glob("day/*/*")))}).write_csv("paths.csv")
    words = ["predict", "model"] if command == "predict" else ["embed", "--encoder", tiny("vit")]
    run(*words, "paths.csv", "-o", "out.csv")
    earlier = (tmp_path / "out.csv").read_bytes()
    for file in photos.glob("day/*/*"):
        file.write_bytes(b"")
    assert "No row has a readable" in run(*words, "paths.csv", "-o", "out.csv", status=2).err
    photos.rename("moved")
    run(*words, "paths.csv", "-o", "out.csv", status=2)
    assert (tmp_path / "out.csv").read_bytes() == earlier


def test_python_names_keywords_and_commands_name_options(run, model):
    table = NEW.drop("domain")
    table.write_csv("one.csv")
    with pytest.raises(afield.AfieldError, match="`domains=`"):
        afield.Classifier(method="coral").fit(table["text"], table["label"])
    assert "with --domain," in run("fit", "one.csv", "-o", "m", "--method", "coral", status=2).err


def test_the_version_is_printed(run):
    assert run("--version").out == f"afield {afield.__version__}\n"


def test_predict_is_adapt_then_predict_for_each_domain(run, tmp_path):
    world = World()
    fitted = afield.Classifier().fit(*world.sources())
    fitted.save("model")
    features = np.vstack([world.draw(4000, offset=world.far(side))[0] for side in (1, -1)])
    domains, order = np.repeat(["x", "y"], 4000), world.random.permutation(8000)
    pl.DataFrame({"features": features[order], "domain": domains[order]}).write_parquet(
        "new.parquet"
    )
    run("predict", "model", "new.parquet", "-o", "out.parquet")
    wanted = [fitted.adapt(part).predict_details(part).confidence for part in np.split(features, 2)]
    found = pl.read_parquet("out.parquet")["confidence"]
    np.testing.assert_allclose(found, np.concatenate(wanted)[order], atol=1e-5)


def test_labels_are_scored_but_never_learnt_from(run, model):
    NEW.with_columns(pl.col("label").reverse()).write_csv("wrong.csv")
    right, wrong = run("predict", model, "new.csv"), run("predict", model, "wrong.csv")
    assert table_of(right).drop("label").equals(table_of(wrong).drop("label"))
    accuracy = (table_of(right)["prediction"] == NEW["label"]).mean()
    assert f"accuracy {accuracy:.1%}" in right.err
    assert f"accuracy {1 - accuracy:.1%}" in wrong.err


def test_a_row_with_no_input_keeps_its_place(run, model, tmp_path):
    (tmp_path / "gaps.csv").write_text(
        "id,text,domain\n1,great fine,a\n2,,a\n3,awful dull,\n4,,b\n"
    )
    result = run("predict", model, "gaps.csv")
    assert table_of(result)["prediction"].to_list() == ["good", None, "bad", None]
    assert "2 of 4 rows have no input" in result.err


@pytest.mark.parametrize(
    ("name", "encoding", "separator", "above"),
    [
        ("a.csv", "utf-16", "\t", ""),
        ("a.csv", "utf-8-sig", ";", "Survey of March\r\n\r\n"),
        ("a.txt", "cp1252", ";", ""),
    ],
)
def test_a_spreadsheets_file_gives_the_same_model(
    name, encoding, separator, above, run, tiny, tmp_path
):
    table = reviews(60).with_columns(pl.col("text") + " café")
    table.write_csv("clean.csv")
    text = table.rename(str.upper).write_csv(separator=separator, line_terminator="\r\n")
    (tmp_path / name).write_bytes((above + text + "\r\n").encode(encoding))
    outputs = []
    for file in ("clean.csv", name):
        run("fit", file, "-o", "model", "--encoder", tiny("bert"))
        outputs.append(table_of(run("predict", "model", file)).rows())
    assert outputs[0] == outputs[1]


def test_an_adapted_model_is_left_as_it_is(run, model):
    NEW.drop("domain").write_csv("one.csv")
    run("adapt", model, "one.csv", "-o", "local", "--balance", "Good=100%")
    assert set(table_of(run("predict", "local", "new.csv"))["prediction"]) == {"good"}
    assert (
        len(set(table_of(run("predict", "local", "new.csv", "--correction", "none"))["prediction"]))
        == 2
    )


def test_adapt_reads_labels_only_when_asked(run, model):
    NEW.select("text", label=pl.lit("good")).write_csv("one.csv")
    assert "not used without --use-labels" in run("adapt", model, "one.csv", "-o", "blind").err
    run("adapt", model, "one.csv", "-o", "told", "--use-labels")
    blind, told = (afield.load(name).predict_proba(NEW["text"])[:, 1] for name in ("blind", "told"))
    assert told.mean() > blind.mean() + 0.02


def test_labels_from_another_table_count_as_if_they_stood_in_the_data(run, model):
    table = NEW.unique("text", maintain_order=True).with_row_index()
    table.drop("label").write_csv("new.csv")
    table.head(30).select("text", "label", "domain").write_excel("rows.xlsx")
    domain = table["domain"][0]
    own = table.filter(domain=domain)
    said = run("adapt", model, "new.csv", "--labels", "rows.xlsx", "--only", domain, "-o", "a").out
    labels = [label if index < 30 else None for index, label in own["index", "label"].rows()]
    assert f"Learnt from {sum(map(bool, labels))} labelled rows" in said
    wanted = afield.load(model).adapt(own["text"], labels).predict_proba(own["text"])
    np.testing.assert_allclose(afield.load("a").predict_proba(own["text"]), wanted, atol=1e-4)


def test_a_row_that_is_labelled_in_both_tables_counts_once(run, model):
    table = NEW.unique("text").drop("domain")
    table.write_csv("all.csv")
    table.head(5).write_csv("rows.csv")
    said = run("adapt", model, "all.csv", "--use-labels", "--labels", "rows.csv", "-o", "a").out
    assert f"Learnt from {len(table)} labelled rows" in said


def test_adapt_counts_only_the_labels_that_it_could_use(run, tiny, photos):
    run("fit", photos, "-o", "model", "--encoder", tiny("vit"))
    (photos / "day" / "red" / "cut.png").write_bytes(b"no")
    said = run("adapt", "model", photos / "day", "--use-labels", "-o", "a").out
    assert "Learnt from 12 labelled rows" in said


def test_adapt_refuses_a_table_whose_labels_were_not_filled_in(run, model):
    NEW.head(20).select("text", label=None).write_csv("rows.csv")
    NEW.select("text").write_csv("new.csv")
    result = run("adapt", model, "new.csv", "--labels", "rows.csv", "-o", "a", status=2)
    assert "No row of rows.csv has a label" in result.err


def test_image_folders_with_a_broken_file(run, tiny, photos):
    (photos / "day" / "red" / "cut.JPG").write_bytes(b"\xff\xd8\xff")
    (photos / "day" / ".DS_Store").write_bytes(b"x")
    assert "cut.JPG" in run("fit", photos, "-o", "model", "--encoder", tiny("vit")).err
    result = run("predict", "model", photos / "day" / "red")
    assert table_of(result).columns == ["path", "prediction", "confidence", "unknown"]
    assert table_of(result)["prediction"].to_list() == [*["red"] * 6, None]
    assert "cut.JPG" in result.err


@pytest.mark.parametrize("output", ["features.parquet", "features.csv", "features.jsonl"])
def test_the_output_of_embed_is_data(output, run, tiny, photos):
    (photos / "day" / "red" / "broken.png").write_bytes(b"")
    run("embed", photos, "-o", output, "--encoder", tiny("vit"))
    assert "36 rows: 2 classes, 3 domains" in run("fit", output, "-o", "model").out
    assert "accuracy 100.0%" in run("predict", "model", output).err


def test_features_that_were_made_in_another_way_are_refused(run, tiny, model):
    for name, readout in (("one.parquet", "1:mean"), ("other.parquet", "4:first")):
        run("embed", "new.csv", "-o", name, "--encoder", tiny("bert"), "--readout", readout)
    run("fit", "one.parquet", "-o", "m")
    for command in (
        "predict m other.parquet",
        "adapt m other.parquet -o n",
        "fit one.parquet other.parquet -o n",
        "evaluate one.parquet --target other.parquet",
    ):
        assert "embed " in run(*command.split(), status=2).err.lower()
    one, other = afield.read("one.parquet"), afield.read("other.parquet")
    afield.Classifier().fit(one.inputs[:60], one.labels[:60]).save("from-python")
    assert "Run embed" in run("predict", "from-python", "other.parquet", status=2).err
    for call in (
        afield.load("m").predict,
        afield.load("m").adapt,
        afield.load("m").stream().predict,
    ):
        with pytest.raises(afield.AfieldError, match="Run embed"):
            call(pickle.loads(pickle.dumps(other.inputs[::2])))


def test_every_copy_of_a_broken_image_is_named(run, tiny, photos):
    for name in ("x.jpg", "y.jpg"):
        (photos / "day" / "red" / name).write_bytes(b"no")
    said = run("fit", photos, "-o", "model", "--encoder", tiny("vit")).err
    assert said.count("x.jpg") == said.count("y.jpg") == 1


def test_evaluate_prints_json_and_encodes_nothing_the_second_time(run, tiny, encoded):
    reviews(240, seed=8).write_csv("data.csv")
    command = ["evaluate", "data.csv", "--encoder", tiny("bert"), "--seeds", 2]
    command += [
        "--method",
        "auto",
        "--method",
        "co4s",
        "--correction",
        "none",
        "--correction",
        "auto",
    ]
    results = json.loads(run(*command, "--json").out)["results"]
    assert len(results) == 2 * 2 * 2 * 3
    assert {(r["method"], r["applied"]) for r in results if r["correction"] == "auto"} == {
        ("auto", "safe"),
        ("co4s", "mean"),
    }
    assert all(sorted([*r["sources"], r["target"]]) == ["books", "films", "tools"] for r in results)
    assert min(r["macro_f1"] for r in results if r["method"] == "auto") > 0.6
    encoded.clear()
    assert "safe*" in run(*command).out
    assert not encoded


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit new.csv -o m --text body", "'text', 'label', 'domain'"),
        ("fit new.csv -o new.csv", "is not a model"),
        ("fit new.csv -o .", "is not a model"),
        ("fit new.csv -o new.csv/m", "cannot be written"),
        ("fit new.csv -o m --method co4s --set epoch=3", "no setting 'epoch'"),
        ("fit new.csv -o m --method co4s --set epochs=many", "whole number"),
        ("fit missing.csv -o m", "no file"),
        ("predict model new.csv -o new.csv", "also an input"),
        ("predict model new.csv -o model/model.json", "also an input"),
        ("predict model new.csv -o nowhere/out.csv", "does not exist"),
        ("predict model new.csv -o out.doc", "format"),
        ("predict model new.csv --balance fair=0.5", "no class 'fair'"),
        ("predict model new.csv --balance good=0.5 --correction mean", "cannot use"),
        ("predict model photos", "given images"),
        ("predict photos new.csv", "no model"),
        ("adapt model new.csv -o model", "also an input"),
        ("adapt model new.csv -o m", "serves one domain"),
        ("adapt model new.csv -o m --only mars", "has no domain 'mars'"),
        ("embed new.csv -o new.csv", "also an input"),
        ("evaluate new.csv --target toys", "no domain 'toys'"),
        ("evaluate photos/day", "at least two"),
        ("evaluate new.csv --protocol cross", "--target"),
    ],
)
def test_a_mistake_gets_one_message_before_any_encoding(
    command, message, run, model, photos, encoded
):
    result = run(*command.split(), status=2)
    assert message in result.err
    assert not result.out
    assert not encoded


def test_loose_images_are_one_domain(run, tiny, photos):
    run("fit", photos, "-o", "model", "--encoder", tiny("vit"), "--method", "co4s")
    files = sorted((photos / "day").rglob("*.png"))
    assert run("predict", "model", *files).out == run("predict", "model", photos / "day").out


def test_columns_of_several_files_join(run, model):
    cells = [[1], "a", {"b": 2}, b"\xff"]
    for number, cell in enumerate(cells):
        text = "Text" if number else "text"
        pl.DataFrame({text: ["great"], "x": [cell], "^a$": "b"}).write_parquet(f"{number}.parquet")
    table = table_of(run("predict", model, *(f"{n}.parquet" for n in range(len(cells)))))
    assert table.columns == [
        "text",
        "x",
        "^a$",
        "source_file",
        "prediction",
        "confidence",
        "unknown",
    ]
    assert table["x"].to_list() == ["[1]", "a", '{"b": 2}', "/w=="]


def test_embed_keeps_the_labels_and_domains_that_it_read(run, tiny):
    NEW.write_csv("a.csv")
    NEW.select(Text="text", sentiment="label").write_csv("b.csv")
    run("embed", "a.csv", "b.csv", "-o", "both.parquet", "--encoder", tiny("bert"))
    before, after = afield.read(["a.csv", "b.csv"]), afield.read("both.parquet")
    assert list(after.labels) == list(before.labels)
    assert list(after.domains) == list(before.domains)


def test_output_never_replaces_standard_input(model, tmp_path):
    command = [sys.executable, "-m", "afield", "predict", model, "-", "-o", "new.csv"]
    with (tmp_path / "new.csv").open() as file:
        done = subprocess.run(command, stdin=file, cwd=tmp_path, capture_output=True, check=False)
    assert b"also an input" in done.stderr


def test_output_may_lie_in_the_models_folder(run, model):
    for _ in range(2):
        run("predict", model, "new.csv", "-o", "model/out.csv")
    run("predict", model, "new.csv", "-o", "model/model.json", status=2)


def test_balance_in_several_options(run, model):
    several = run("predict", model, "new.csv", "--balance", "good=0.9", "--balance", "bad=0.1")
    assert several == run("predict", model, "new.csv", "--balance", "good=0.9,bad=0.1")
    assert several != run("predict", model, "new.csv")


def test_a_target_domain_may_share_its_name_with_a_folder(run, model, tiny, tmp_path):
    (tmp_path / "tools").mkdir()
    said = run("evaluate", "new.csv", "--target", "tools", "--encoder", tiny("bert"), "--json").out
    assert [result["target"] for result in json.loads(said)["results"]] == ["tools"]


def test_ctrl_c_while_a_library_loads(run, model, monkeypatch):
    def interrupted(*_, **__):
        raise ImportError("initialization failed") from KeyboardInterrupt()

    monkeypatch.setattr("afield.classifier.load", interrupted)
    assert not run("predict", model, "new.csv", status=130).err
