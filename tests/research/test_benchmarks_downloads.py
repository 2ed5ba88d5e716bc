"""Every download route, against a local server that has tiny made-up sets in each format."""

import io
import json
import random
import socket
import tarfile
import threading
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import quote

import polars as pl
import pytest
from huggingface_hub import constants
from PIL import Image

from afield.errors import AfieldError
from afield.io.reading import read
from afield.research.datasets import catalog, locations

COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        site, path = self.server, self.path.partition("?")[0]
        site.asked.append(path)
        if path not in site.files:
            self.send_error(404)
        elif (body := site.files[path]) is not None:  # None hangs up
            self.send_response(200)
            self.send_header("ETag", f'"{zlib.crc32(body)}"')
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("Content-Type", "text/html" if b"<!DOCTYPE" in body else "any/thing")
            if (length := site.lengths.get(path, len(body))) is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
        return site.files.get(path)

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


class Site(TCPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_address[1]}"
        self.files, self.lengths, self.asked = {}, {}, []

    def expect(self, name, **facts):
        known = locations.find_benchmark(name)
        locations.BENCHMARKS[locations.BENCHMARKS.index(known)] = replace(known, **facts)

    def official(self, name, **files):
        """Serve each content under the one of the set's file names that starts with its key."""
        for start, content in files.items():
            (file,) = (
                f for f in locations.find_benchmark(name).official.files if f.startswith(start)
            )
            self.files[f"/{file}"] = packed(file, content) if isinstance(content, dict) else content

    def hub(self, repository, files):
        api = f"/api/datasets/{repository}"
        listed = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": p} for p in files]}
        tree = [{"type": "file", "path": p, "size": len(c), "oid": "0"} for p, c in files.items()]
        self.files[api] = self.files[f"{api}/revision/main"] = json.dumps(listed).encode()
        self.files[f"{api}/tree/{COMMIT}"] = json.dumps(tree).encode()
        for path, content in files.items():
            self.files[f"/datasets/{repository}/resolve/{COMMIT}/{quote(path)}"] = content


@pytest.fixture(autouse=True)
def site(monkeypatch, empty_cache, tmp_path):
    """The only server in reach: all addresses lead to it, and no other can be looked up."""
    with Site() as server:

        def only_ours(host, port, *_, **__):
            if (host, port) != server.server_address:
                pytest.fail(f"asked for {host}:{port}")
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", server.server_address)]

        def local(known):
            files = {name: f"{server.root}/{name}" for name in known.official.files}
            return replace(known, official=replace(known.official, files=files))

        monkeypatch.setattr(socket, "getaddrinfo", only_ours)
        monkeypatch.setattr(locations, "BENCHMARKS", list(map(local, catalog.BENCHMARKS)))
        monkeypatch.setattr(constants, "ENDPOINT", server.root)
        address = server.root + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("AFIELD_DATA", raising=False)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


def packed(name, members):
    out = io.BytesIO()
    contents = {path: c.encode() if isinstance(c, str) else c for path, c in members.items()}
    if name.endswith(".zip"):
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, content in contents.items():
                archive.writestr(path, content)
        return out.getvalue()
    with tarfile.open(fileobj=out, mode="w:" + name.rpartition(".")[2]) as archive:
        for path, content in contents.items():
            member = tarfile.TarInfo(path)
            if isinstance(content, Path):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def parquet(columns, **class_names):
    features = {c: {"names": class_names[c]} if c in class_names else {} for c in columns}
    out, metadata = io.BytesIO(), {"huggingface": json.dumps({"info": {"features": features}})}
    pl.DataFrame(columns).write_parquet(out, metadata=metadata)
    return out.getvalue()


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def picture():
    out = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(out, "JPEG")
    return out.getvalue()


JPEG = picture()


def rows(name, **options):
    found = read(name, **options)
    return sorted(zip(found.inputs, found.labels, found.domains, strict=True))


def downloaded(name):
    return locations.place_in(locations.downloads(), locations.find_benchmark(name))


def files(name):
    """The images of a set, as `domain/class/file`."""
    root = downloaded(name)
    paths = [Path(path) for path in read(name).inputs]
    assert {path.read_bytes() for path in paths} == {JPEG}
    return [path.relative_to(root).as_posix() for path in paths]


def left_in(cache):
    files = (path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock")
    return [path.relative_to(cache).as_posix() for path in files]


def test_amazon(site):
    def reviews(*texts):
        review = (
            "<review>\n<title>\nA & B\n</title>\n<review_text>\n{}\n</review_text>\n</review>\n"
        )
        return "".join(map(review.format, texts))

    site.expect(
        "amazon", domains={"books": 2, "kitchen": 1}, classes={"negative": 1, "positive": 2}
    )
    members = {
        "sorted_data_acl/books/positive.review": reviews("A &quot;gem&quot;", "Long.\nGood."),
        "sorted_data_acl/books/unlabeled.review": reviews("Not wanted"),
        "sorted_data_acl/kitchen_&_housewares/negative.review": reviews("Caf?")
        .encode()
        .replace(b"?", b"\xe9"),
    }
    site.official("amazon", domain=members)
    assert rows("amazon") == [
        ('A "gem"', "positive", "books"),
        ("Caf\ufffd", "negative", "kitchen"),
        ("Long.\nGood.", "positive", "books"),
    ]
    assert "as written" in read("amazon").note


TREES = {"trees/test.txt": "(4 (2 Very) (3 good))\n(2 (2 A) (2 film))\n(1 (1 Dull) (2 -LRB-))\n"}
SST2 = [("dull -lrb-", "negative", "sst2"), ("very good", "positive", "sst2")]
SST2_ON_HUB = lines({"text": "dull -lrb-", "label": 0}, {"text": "very good", "label": 1}).encode()
ARCHIVE = "/trainDevTestTrees_PTB.zip"


@pytest.fixture
def sst2(site):
    site.expect("sst2", domains={"sst2": 2}, classes={"negative": 1, "positive": 1})
    site.official("sst2", train=TREES)


def test_sst2_is_stored_in_the_usual_layout_and_fetched_once(site, sst2, empty_cache):
    assert rows("SST-2") == rows("sst2", split="test") == SST2
    assert site.asked == [ARCHIVE]
    assert left_in(empty_cache) == ["benchmarks/text/sst2.parquet"]
    stored = pl.read_parquet(empty_cache / "benchmarks/text/sst2.parquet")
    assert stored.columns == ["text", "label", "domain", "split"]


@pytest.mark.parametrize("route", ["official", "hub"])
def test_imdb(site, route):
    site.expect("imdb", domains={"imdb": 2}, classes={"negative": 1, "positive": 1})
    if route == "official":
        members = {"test/pos/0_9.txt": "Fine<br />", "test/neg/0_1.txt": "Bad"}
        members |= {"test/urls_pos.txt": "an address", "train/pos/0_8.txt": "Not wanted"}
        site.official("imdb", acl={f"aclImdb/{path}": text for path, text in members.items()})
    else:
        table = parquet({"text": ["Fine<br />", "Bad"], "label": [1, 0]})
        site.hub("stanfordnlp/imdb", {"plain_text/test-00000-of-00001.parquet": table})
    assert rows("imdb") == [("Bad", "negative", "imdb"), ("Fine<br />", "positive", "imdb")]


RELATIONS = ["entailment", "neutral", "contradiction", "-"]


def nli(count, genres=("slate",)):
    """The same pairs as the publisher has them, and in another order as the hub does."""
    pairs = [(f"It is {n}. ", f"So {n}.", n % 4, genre) for genre in genres for n in range(count)]
    official = lines(
        *(
            {"sentence1": a, "sentence2": b, "gold_label": RELATIONS[n], "genre": genre}
            for a, b, n, genre in pairs
        )
    )
    a, b, labels, genre = zip(*reversed(pairs), strict=True)
    labels = [-1 if n == 3 else n for n in labels]
    return official, parquet({"premise": a, "hypothesis": b, "label": labels, "genre": genre})


@pytest.mark.parametrize("route", ["official", "hub"])
def test_snli(site, route):
    site.expect("snli", domains={"snli": 3}, classes=dict.fromkeys(RELATIONS[:3], 1))
    official, hub = nli(4)
    if route == "official":
        site.official("snli", snli={"snli_1.0/snli_1.0_test.jsonl": official})
    else:
        site.hub("stanfordnlp/snli", {"plain_text/test-00000-of-00001.parquet": hub})
    assert rows("snli") == [((f"It is {n}.", f"So {n}."), RELATIONS[n], "snli") for n in range(3)]


def test_mnli_is_the_same_subset_by_either_route(site):
    site.expect("mnli", domains={"slate": 12, "travel": 9}, other_rows=15)
    (train, hub_train), (dev, hub_dev) = nli(40, ["slate", "travel"]), nli(20)
    stem = "multinli_1.0/multinli_1.0"
    site.official("mnli", multi={f"{stem}_train.jsonl": train, f"{stem}_dev_matched.jsonl": dev})
    official = read("mnli")
    assert sorted(official.domains) == ["slate"] * 12 + ["travel"] * 9
    assert "a fixed subset" in official.note
    held_out = read("mnli", split="dev")
    assert (len(held_out), held_out.note) == (15, None)

    downloaded("mnli").unlink()
    site.files.clear()
    shards = {"train": hub_train, "validation_matched": hub_dev}
    site.hub("nyu-mll/multi_nli", {f"data/{s}-00000-of-00001.parquet": shards[s] for s in shards})
    copy = read("mnli")
    assert (copy.inputs, list(copy.labels)) == (official.inputs, list(official.labels))

    downloaded("mnli").unlink()
    site.expect("mnli", other_rows=16)
    with pytest.raises(AfieldError, match="its other splits have 15 rows, not 16"):
        read("mnli")


def test_sick(site):
    site.expect("sick", domains={"sick": 2}, classes={"entailment": 1, "neutral": 1})
    table = (
        "pair_ID\tsentence_A\tsentence_B\tentailment_label\tSemEval_set\r\n"
        '1\t"A dog runs\tA pet runs\tENTAILMENT\tTEST\r\n'
        "2\tNot wanted\tAt all\tNEUTRAL\tTRAIN\r\n"
        "3\tA man sits\tIt rains\tNEUTRAL\tTEST\r\n"
    )
    site.official("sick", SICK={"SICK.txt": table, "readme.txt": "About"})
    assert rows("sick") == [
        (('"A dog runs', "A pet runs"), "entailment", "sick"),
        (("A man sits", "It rains"), "neutral", "sick"),
    ]


def test_pheme(site):
    site.expect(
        "pheme", domains={"ferguson": 1, "germanwings": 1}, classes={"non-rumour": 1, "rumour": 1}
    )
    tweets = {
        "ferguson/rumours/1/source-tweet/1.json": lines({"text": "They say &amp; say"}),
        "ferguson/rumours/1/source-tweet/._1.json": b"\0\5",
        "ferguson/rumours/1/reactions/2.json": lines({"text": "Not wanted"}),
        "germanwings-crash/non-rumours/3/source-tweet/3.json": lines({"text": "It is so"}),
    }
    site.official("pheme", pheme={f"pheme-rnr-dataset/{path}": t for path, t in tweets.items()})
    assert rows("pheme") == [
        ("It is so", "non-rumour", "germanwings"),
        ("They say &amp; say", "rumour", "ferguson"),
    ]


PICTURES = ["Art/cat/1.jpg", "Art/dog/2.jpg", "Real World/dog/3.jpg"]
SMALL = {"domains": {"Art": 2, "Real World": 1}, "classes": ("cat", "dog")}


@pytest.mark.parametrize(
    ("name", "top"),
    [("pacs", "kfold"), ("vlcs", "VLCS"), ("office_home", "OfficeHomeDataset_10072016")],
)
def test_archives_of_image_folders(site, name, top):
    site.expect(name, **SMALL)
    members = {f"{top}/{path}": JPEG for path in PICTURES} | {f"{top}/ImageInfo.csv": "a,b"}
    site.official(name, **{"": members})
    assert files(name) == PICTURES
    assert read(name).note is None


def shard(names, domains, labels, **class_names):
    images = pl.Series(
        [{"bytes": JPEG, "path": name} for name in names],
        dtype=pl.Struct({"bytes": pl.Binary, "path": pl.String}),
    )
    columns = {"image": images, "domain": domains, "label": labels}
    return parquet(columns, **{"label": ["cat", "dog"], **class_names})


def test_pacs_from_the_hub(site):
    site.expect("pacs", **SMALL)
    table = shard(["1.jpg", "2.jpg", "3.jpg"], ["Art", "Art", "Real World"], [0, 1, 1])
    site.hub("flwrlabs/pacs", {"data/train-00000-of-00001.parquet": table})
    assert files("pacs") == PICTURES


@pytest.mark.parametrize(
    ("name", "repository"),
    [("officehome", "flwrlabs/office-home"), ("domainnet", "wltjr1007/DomainNet")],
)
def test_shards_with_numbered_domains_and_missing_or_repeated_names(site, name, repository):
    site.expect(name, domains={"Art": 3, "Real World": 1}, classes=2)
    domain = ["Art", "Real World"]
    shards = {
        "data/a-0.parquet": shard(["1.jpg", None], [0, 1], [0, 1], domain=domain),
        "data/b-0.parquet": shard(["1.jpg", "../x/2.jpg"], [0, 0], [0, 1], domain=domain),
    }
    site.hub(repository, {**shards, "data/README.md": b"About"})
    assert files(name) == [
        "Art/cat/1.jpg",
        "Art/cat/row_000002.jpg",
        "Art/dog/2.jpg",
        "Real World/dog/row_000001.jpg",
    ]


def test_terra_incognita(site):
    def part(*frames):
        species = ["cat", "dog", "deer"]
        return json.dumps(
            {
                "images": [
                    {"id": n, "file_name": f"{n}.jpg", "location": at} for n, at, _ in frames
                ],
                "annotations": [
                    {"image_id": n, "category_id": species.index(name)}
                    for n, _, names in frames
                    for name in names.split()
                ],
                "categories": [{"id": n, "name": name} for n, name in enumerate(species)],
            }
        )

    domains = {"location_100": 2, "location_38": 2}
    site.expect("terraincognita", domains=domains, classes=("cat", "dog"), tolerance=1)
    parts = {
        "train": part(("a", 38, "cat dog dog"), ("b", 38, "deer"), ("c", 7, "cat")),
        "trans_test": part(("d", "100", "dog")),
    }
    site.official(
        "terraincognita",
        eccv_18_ann={f"eccv_18_annotation_files/{p}_annotations.json": parts[p] for p in parts},
        eccv_18_all={f"eccv_18_all_images_sm/{n}.jpg": JPEG for n in "abcd"},
    )
    wanted = ["location_100/dog/d.jpg", "location_38/cat/a.jpg", "location_38/dog/a.jpg"]
    assert files("terra_incognita") == wanted
    assert read("terra_incognita").note == "TerraIncognita: a subset, 3 of 4 rows"


def test_domain_net(site):
    domains = list(locations.find_benchmark("domainnet").domains)
    site.expect("domainnet", domains=dict.fromkeys(domains, 2), classes=2, tolerance=0)
    images = {d: {f"{d}/{label}/1.jpg": JPEG for label in ("axe", "bat")} for d in domains}
    wanted = [path for members in images.values() for path in members]
    images["real"]["real/axe/again.jpg"] = JPEG
    site.official("domainnet", **images, domain_net=b"real/axe/again.jpg\n\nreal/axe/absent.jpg\n")
    last = site.files.pop("/sketch.zip")
    with pytest.raises(AfieldError, match="no file came"):
        read("domain_net")
    site.files = {"/sketch.zip": last}  # The others are not asked for again.
    assert files("domain_net") == wanted


def test_the_order_is_own_copy_earlier_download_official_hub(site, sst2, tmp_path, monkeypatch):
    site.hub("SetFit/sst2", {"test.jsonl": SST2_ON_HUB})
    del site.files[ARCHIVE]
    assert rows("sst2") == SST2
    assert site.asked[0] == ARCHIVE
    site.asked.clear()
    (tmp_path / "data/text").mkdir(parents=True)
    monkeypatch.setenv("AFIELD_DATA", str(tmp_path / "data"))
    assert rows("sst2") == SST2
    pl.DataFrame({"text": ["my own copy"]}).write_parquet(tmp_path / "data/text/sst2.parquet")
    assert read("sst2").inputs == ["my own copy"]
    assert not site.asked


WHOLE = packed(ARCHIVE, TREES)
FAULTS = {
    "cut off": (WHOLE[:50], len(WHOLE), "files: no file came"),
    "cut off, of no stated size": (WHOLE[:50], None, "is damaged"),
    "hung up": (None, None, "files: no file came"),
    "a page": (b"\n<!DOCTYPE html><title>Quota exceeded</title>", None, "a web page came"),
    "too large": (WHOLE, 10**12, "is larger than 4 GB"),
    "too few rows": ({"trees/test.txt": "(4 (4 Good))"}, None, "'sst2' has 1 rows, not 2"),
    "a class missing": ({"trees/test.txt": "(4 (4 Good))\n" * 2}, None, "classes are 'positive',"),
    "another layout": ({"test.txt": "(4 (4 Good))"}, None, "not the published set"),
    "another format": ({"trees/test.txt": "good\tpositive"}, None, "not the published set"),
    "a path that escapes": ({**TREES, "../../../out": "x"}, None, "leads out of its folder"),
}


@pytest.mark.parametrize(("body", "length", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_bad_download_is_not_used_and_the_hub_is_next(
    site, sst2, empty_cache, body, length, cause
):
    site.official("sst2", train=body)
    site.lengths[ARCHIVE] = length
    with pytest.raises(AfieldError, match=cause) as refused:
        read("sst2")
    assert "SetFit/sst2: no file came" in str(refused.value)
    site.hub("SetFit/sst2", {"test.jsonl": SST2_ON_HUB})
    assert rows("sst2") == SST2
    assert left_in(empty_cache) == ["benchmarks/text/sst2.parquet"]


def test_a_mistyped_data_folder_starts_no_download(site, sst2, monkeypatch):
    monkeypatch.setenv("AFIELD_DATA", "nowhere")
    with pytest.raises(AfieldError, match="AFIELD_DATA is nowhere"):
        read("sst2")
    assert site.asked == []


VLCS = {f"VLCS/{path}": JPEG for path in PICTURES}


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"classes": 3}, "it has 2 classes, not 3"),
        ({"classes": ("cat", "cow")}, "its classes are 'cat', 'dog', not 'cat', 'cow'"),
        ({"classes": {"cat": 2, "dog": 1}}, "'cat' has 1 rows, not 2"),
        ({"domains": {"Art": 3}}, "its domains are 'Art', 'Real World', not 'Art'"),
        ({"domains": {"Art": 4, "Real World": 1}, "tolerance": 1}, "'Art' has 2 rows, not 4"),
    ],
)
def test_wrong_counts(site, empty_cache, facts, cause):
    site.expect("vlcs", **{**SMALL, **facts})
    site.official("vlcs", VLCS=VLCS)
    with pytest.raises(AfieldError, match=cause):
        read("vlcs")
    assert left_in(empty_cache) == []


def test_a_tar_cannot_write_outside_or_plant_a_link(site, tmp_path):
    site.expect("vlcs", **SMALL)
    for path in (str(tmp_path / "out"), "VLCS/../../../../../../out", "..\\out"):
        site.official("vlcs", VLCS={**VLCS, path: "x"})
        with pytest.raises(AfieldError, match="leads out of its folder"):
            read("vlcs")
    site.official("vlcs", VLCS={**VLCS, "VLCS/link": tmp_path, "VLCS/link/out": "x"})
    assert files("vlcs") == PICTURES
    assert not (tmp_path / "out").exists()


def test_a_hub_copy_cannot_name_a_folder_outside(site):
    table = shard(["1.jpg"], ["../../../out"], [0])
    site.hub("flwrlabs/pacs", {"data/train-00000-of-00001.parquet": table})
    with pytest.raises(AfieldError, match="leads out of its folder"):
        read("pacs")


def test_sizes_are_bounded(site):
    site.expect("vlcs", **SMALL, max_gigabytes=0.0001)
    site.official("vlcs", VLCS={**VLCS, "VLCS/zeros": bytes(200_000)})
    with pytest.raises(AfieldError, match=r"VLCS\.tar\.gz unpacks to over"):
        read("vlcs")


@pytest.mark.parametrize("name", ["vlcs", "pheme"])
def test_a_damaged_tar(site, name):
    (file,) = locations.find_benchmark(name).official.files
    whole = packed(
        file, {f"x/source-tweet/{n}": random.Random(n).randbytes(30_000) for n in range(3)}
    )
    altered = whole[:20_000] + bytes(9) + whole[20_009:]  # Only the checksum at the end shows it.
    for body in (whole[:-40_000], altered, b"other"):
        site.files[f"/{file}"] = body
        with pytest.raises(AfieldError, match=f"files: {file} is damaged"):
            read(name)


def test_the_message_says_where_to_get_it_and_its_advice_works(site, run, empty_cache, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    site.expect("vlcs", **SMALL)
    message = run("embed", "vlcs", "-o", "out.parquet", status=2).err
    folder = empty_cache / "benchmarks/archives"
    assert message.count("Error:") == 1
    assert f"put them in {folder} " in message
    assert f"VLCS.tar.gz from {site.root}/VLCS.tar.gz" in message
    assert str(Path("$AFIELD_DATA/images/VLCS")) in message
    (folder / "VLCS.tar.gz").write_bytes(packed("VLCS.tar.gz", VLCS))
    assert files("vlcs") == PICTURES
    assert (folder / "VLCS.tar.gz").exists()
    assert site.asked == []


def test_a_cache_that_cannot_be_written(site, sst2, empty_cache):
    empty_cache.write_text("a file")
    with pytest.raises(AfieldError, match=r"cannot be stored in .* AFIELD_CACHE"):
        read("sst2")


def test_readers_at_the_same_time_share_one_download(site):
    site.expect("vlcs", **SMALL)
    site.official("vlcs", VLCS=VLCS)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(files, ["vlcs"] * 3)) == [PICTURES] * 3
    assert len(site.asked) == 1
