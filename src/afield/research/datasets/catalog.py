"""The table of named benchmarks. `docs/benchmarks.md` gives their credits."""

from functools import partial

from afield.research.datasets import image_formats as images
from afield.research.datasets import text_formats as texts
from afield.research.datasets.facts import Benchmark, HubCopy, Official

# With `confirm`, Drive sends a large file rather than a page that asks first.
_DRIVE = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t".format
_PACS_HOME = "http://www.eecs.qmul.ac.uk/~dl307/project_iccv2017"
_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
_VISDA = "https://csr.bu.edu/ftp/visda/2019/multi-source/"
_DOMAINBED = "https://raw.githubusercontent.com/facebookresearch/DomainBed/b93c22a/domainbed/"


def _files(*addresses: str) -> dict[str, str]:
    return {address.rpartition("/")[2]: address for address in addresses}


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


BENCHMARKS = [
    Benchmark(
        name="amazon",
        shelf="text",
        home="https://www.cs.jhu.edu/~mdredze/datasets/sentiment/",
        domains={"books": 2000, "dvd": 2000, "electronics": 2000, "kitchen": 2000},
        classes={"negative": 4000, "positive": 4000},
        official=Official(
            _files(
                "https://www.cs.jhu.edu/~mdredze/datasets/sentiment/domain_sentiment_data.tar.gz"
            ),
            texts.amazon,
            "*tive.review",
        ),
        download_note="the reviews as written; the CO4S paper's were lower-cased and tokenised",
    ),
    Benchmark(
        name="sst2",
        shelf="text",
        home="https://nlp.stanford.edu/sentiment/",
        domains={"sst2": 1821},
        classes={"negative": 912, "positive": 909},
        split="test",
        official=Official(
            _files("https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip"), texts.sst2
        ),
        hub=HubCopy("SetFit/sst2", ("test.jsonl",), texts.hub_sentiment),
    ),
    Benchmark(
        name="imdb",
        shelf="text",
        home="https://ai.stanford.edu/~amaas/data/sentiment/",
        domains={"imdb": 25_000},
        classes={"negative": 12_500, "positive": 12_500},
        split="test",
        official=Official(
            _files("https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"),
            texts.imdb,
            "*/test/*.txt",
        ),
        hub=HubCopy("stanfordnlp/imdb", ("plain_text/test-*.parquet",), texts.hub_sentiment),
    ),
    Benchmark(
        name="mnli",
        shelf="text",
        home="https://cims.nyu.edu/~sbowman/multinli/",
        domains={
            "fiction": 2547,
            "government": 2541,
            "slate": 2605,
            "telephone": 2754,
            "travel": 2541,
        },
        classes=("contradiction", "entailment", "neutral"),
        split="train",
        is_sampled=True,
        other_rows=9815,
        official=Official(
            _files("https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip"),
            texts.mnli,
            "*.jsonl",
        ),
        hub=HubCopy(
            "nyu-mll/multi_nli",
            ("data/train-*.parquet", "data/validation_matched-*.parquet"),
            texts.hub_mnli,
        ),
        download_note="a fixed subset of the size that the CO4S paper used, not its own rows",
    ),
    Benchmark(
        name="snli",
        shelf="text",
        home="https://nlp.stanford.edu/projects/snli/",
        domains={"snli": 9824},
        classes={"contradiction": 3237, "entailment": 3368, "neutral": 3219},
        split="test",
        official=Official(
            _files("https://nlp.stanford.edu/projects/snli/snli_1.0.zip"),
            texts.snli,
            "*_test.jsonl",
        ),
        hub=HubCopy("stanfordnlp/snli", ("plain_text/test-*.parquet",), texts.hub_snli),
    ),
    Benchmark(
        name="sick",
        shelf="text",
        home="https://zenodo.org/records/2787612",
        domains={"sick": 4906},
        classes={"contradiction": 712, "entailment": 1404, "neutral": 2790},
        split="test",
        official=Official(_files("https://zenodo.org/record/2787612/files/SICK.zip"), texts.sick),
    ),
    Benchmark(
        name="pheme",
        shelf="text",
        home="https://doi.org/10.6084/m9.figshare.4010619",
        domains={
            "charliehebdo": 2079,
            "ferguson": 1143,
            "germanwings": 469,
            "ottawashooting": 890,
            "sydneysiege": 1221,
        },
        classes={"non-rumour": 3830, "rumour": 1972},
        official=Official(
            {"phemernrdataset.tar.bz2": "https://ndownloader.figshare.com/files/6453753"},
            texts.pheme,
            "*/source-tweet/*",
        ),
    ),
    Benchmark(
        name="PACS",
        shelf="images",
        home=_PACS_HOME,
        domains={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        classes=_words("dog elephant giraffe guitar horse house person"),
        official=Official(
            {"PACS.zip": _DRIVE("1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd")},
            partial(images.top_folder, "kfold"),
        ),
        hub=HubCopy("flwrlabs/pacs", ("data/train-*.parquet",), images.hub_images),
    ),
    Benchmark(
        name="VLCS",
        shelf="images",
        home=_PACS_HOME,
        domains={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
        classes=_words("bird car chair dog person"),
        official=Official(
            {"VLCS.tar.gz": _DRIVE("1skwblH1_okBwxWxmRsp9_qi15hyPpxg8")},
            partial(images.top_folder, "VLCS"),
        ),
        most_gigabytes=10,
        has_cut_jpegs=True,
    ),
    Benchmark(
        name="OfficeHome",
        shelf="images",
        home="https://www.hemanthdv.org/officeHomeDataset.html",
        domains={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
        classes=65,
        official=Official(
            {"office_home.zip": _DRIVE("1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC")},
            partial(images.top_folder, "OfficeHomeDataset_10072016"),
        ),
        hub=HubCopy("flwrlabs/office-home", ("data/*.parquet",), images.hub_images),
    ),
    Benchmark(
        name="TerraIncognita",
        shelf="images",
        home="http://lila.science/datasets/caltech-camera-traps",
        domains={
            "location_100": 4879,
            "location_38": 9767,
            "location_43": 4020,
            "location_46": 6122,
        },
        classes=_words("bird bobcat cat coyote dog empty opossum rabbit raccoon squirrel"),
        slack=500,  # Papers report 24,788 images; later users of the same recipe got 24,330.
        official=Official(
            _files(_LILA + "eccv_18_annotations.tar.gz", _LILA + "eccv_18_all_images_sm.tar.gz"),
            images.terra_incognita,
        ),
        most_gigabytes=20,
    ),
    Benchmark(
        name="DomainNet",
        shelf="images",
        home="http://ai.bu.edu/M3SDA/",
        domains={
            "clipart": 48_129,
            "infograph": 51_605,
            "painting": 72_266,
            "quickdraw": 172_500,
            "real": 172_947,
            "sketch": 69_128,
        },
        classes=345,
        slack=20,  # DomainBed's list of duplicates and the cleaned version differ in clipart.
        official=Official(
            _files(
                _DOMAINBED + "misc/domain_net_duplicates.txt",
                # Outside `groundtruth/`, these two have no class folders.
                *(f"{_VISDA}groundtruth/{name}.zip" for name in ("clipart", "painting")),
                *(f"{_VISDA}{name}.zip" for name in ("infograph", "quickdraw", "real", "sketch")),
            ),
            images.domain_net,
        ),
        hub=HubCopy("wltjr1007/DomainNet", ("data/*.parquet",), images.hub_images),
        most_gigabytes=20,
    ),
]
