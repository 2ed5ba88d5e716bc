"""`afield serve`, as a real process on loopback."""

import base64
import io
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from samples import World, reviews, write_photos

import afield
from afield.heads.head import Experts
from afield.heads.network import Layer

TEXTS = reviews(200, seed=5)["text"].to_list()
TOKEN = "a-token-for-these-tests"
JSON = {"Content-Type": "application/json"}
FIXTURES = Path(__file__).parents[1] / "fixtures"
FEATURES = World().draw(400, [0.8, 0.2])[0]

# The command, where the heavy libraries cannot be imported. Two texts stand for rare events:
# a batch with "wait FILE" runs until that file exists, and one with "fail ..." raises.
PROGRAM = """
import os, sys, time
sys.modules.update(dict.fromkeys(["torch", "transformers", "scipy", "sklearn"]))
from afield.cli import main
from afield.model import Model

def predict(self, inputs, *reading, real=Model.predict):
    for text in (item for item in inputs.items if isinstance(item, str)):
        while text.startswith("wait ") and not os.path.exists(text[5:]):
            time.sleep(0.01)
        if text.startswith("fail "):
            raise KeyError(text)
    return real(self, inputs, *reading)

Model.predict = predict
main()
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Server(httpx.Client):
    def __init__(self, process, log):
        self.process, self.log = process, log
        until(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = re.search(r"http://[\d.:]+", log.read_text())[0]
        super().__init__(base_url=url, timeout=120, trust_env=False, verify=False)

    def ask(self, inputs, domain=None):
        body = json.dumps({"inputs": inputs, "domain": domain})
        return self.post("/predict", content=body, headers=JSON)

    def probabilities(self, inputs, domain=None):
        return matrix(self.ask(inputs, domain))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def connect(self):
        return socket.create_connection((self.base_url.host, self.base_url.port), timeout=120)

    def begin(self, body, length=None):
        """Send a request, or the start of one, and leave its answer unread."""
        connection = self.connect()
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (length or len(body), body)
        )
        return connection

    @contextmanager
    def held(self, pool, gate):
        """Keep both threads busy until the block ends."""
        requests, batches = [], self.metric("afield_batch_rows_count")
        for busy in (1, 2):
            requests.append(pool.submit(self.ask, [f"wait {gate}"]))
            until(lambda n=busy: self.metric("afield_batch_rows_count") == batches + n)
        try:
            yield
        finally:
            gate.touch()
        assert [request.result().status_code for request in requests] == [200, 200]

    def wait_for_queue(self, length):
        until(lambda: self.metric("afield_queue_requests") == length)


@contextmanager
def serving(model, *options, **environment):
    log = model.with_name("log")
    settings = os.environ | {"OMP_NUM_THREADS": "2", "AFIELD_TOKEN": ""} | environment
    command = [sys.executable, "-c", PROGRAM, "serve", model, "--port", "0", *map(str, options)]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=settings) as process,
    ):
        try:
            with Server(process, log) as server:
                yield server
        finally:
            process.kill()


def matrix(reply):
    assert reply.status_code == 200, reply.text
    rows = [each["probabilities"] for each in reply.json()["predictions"]]
    return np.array([list(row.values()) if row else [np.nan] * 2 for row in rows])


def same(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-12)


def saved(model, folder):
    model.save(folder / "model")
    return folder / "model"


def question(*inputs):
    return json.dumps({"inputs": inputs}).encode()


@pytest.fixture(scope="module")
def adapted(text_model):
    return text_model.adapt(TEXTS)


@pytest.fixture(scope="module")
def server(adapted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    limits = ["--max-body-mb=1", "--max-rows=100", "--max-queue=12", "--max-domains=3"]
    with serving(
        saved(adapted, folder), *limits, "--max-read-seconds=1", AFIELD_CACHE=folder / "cache"
    ) as running:
        yield running


@pytest.fixture
def texts(server):
    yield server
    for each in server.get("/domains").json()["domains"]:
        server.delete(f"/domains/{quote(each['domain'], safe='')}")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(12) as threads:
        yield threads


@pytest.fixture(scope="module")
def feature_model():
    return afield.Classifier("precomputed").fit(*World().sources(200))


def test_it_answers_as_the_library_does(texts, adapted):
    inputs = [*TEXTS[:60], "", None, " \n", "great \ud800", "\x00", "great " * 20_000]
    reply = texts.ask(inputs)
    same(matrix(reply), adapted.predict_proba(inputs))
    predictions = reply.json()["predictions"]
    assert [each["label"] for each in predictions] == adapted.predict(inputs).tolist()
    wanted = adapted.predict_details(inputs[:60])
    for field in ("confidence", "unknown"):
        same([each[field] for each in predictions[:60]], getattr(wanted, field))
    assert predictions[60] == dict.fromkeys(["label", "confidence", "unknown", "probabilities"])
    assert texts.ask([]).json() == {"predictions": []}
    assert texts.get("/healthz").json() == {"status": "ok"}


def test_the_path_of_an_image_is_only_text(texts, adapted, photos):
    path = str(next(photos.rglob("*.png")))
    same(texts.probabilities([path]), adapted.predict_proba([f"{path} "]))


def test_waiting_requests_share_a_batch_and_one_that_fails_fails_alone(
    texts, adapted, pool, tmp_path
):
    groups = [TEXTS[:3], TEXTS[3:4], TEXTS[4:6], TEXTS[6:7]]
    for number, extra in enumerate(([], [["fail private words"]])):
        with texts.held(pool, tmp_path / f"gate{number}"):
            batches = texts.metric("afield_batch_rows_count")
            replies = [pool.submit(texts.ask, group) for group in groups + extra]
            texts.wait_for_queue(2 + len(replies))
        for group, reply in zip(groups, replies, strict=False):
            same(matrix(reply.result()), adapted.predict_proba(group))
        alone = len(replies) if extra else 0
        assert texts.metric("afield_batch_rows_count") == batches + 1 + alone
    assert replies[-1].result().status_code == 500
    assert "KeyError" in texts.log.read_text()
    assert "private" not in texts.log.read_text() + replies[-1].result().text


def test_a_full_queue_refuses_at_once_and_clients_that_leave_free_it(texts, pool, tmp_path):
    with texts.held(pool, tmp_path / "gate"):
        rows = texts.metric("afield_batch_rows_sum")
        clients = [texts.begin(question(text)) for text in TEXTS[:10]]
        texts.wait_for_queue(12)
        refused = texts.ask(TEXTS[:1])
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        for client in clients:
            client.close()
        texts.wait_for_queue(2)
    assert texts.ask(TEXTS[:1]).status_code == 200
    assert texts.metric("afield_batch_rows_sum") == rows + 1
    assert texts.metric("afield_requests_total", route="/predict", status="499") >= 10


def test_each_domain_answers_as_its_own_stream(texts, adapted, pool):
    def send(name, inputs):
        pieces = (inputs[:1], inputs[1:3], inputs[3:40], inputs[40:])
        return np.vstack([texts.probabilities(piece, name) for piece in pieces])

    domains = {"a": [*TEXTS[:70], None], "b": TEXTS[:80:2] + TEXTS[80:110]}
    for (name, inputs), found in zip(
        domains.items(), pool.map(send, domains, domains.values()), strict=True
    ):
        stream = adapted.stream()
        same(found, stream.predict_proba(inputs))
        summary = texts.get(f"/domains/{name}").json()
        assert summary["rows"] == texts.metric("afield_domain_rows_total", domain=name) == 70
        assert summary["class_shares"] == pytest.approx(stream.class_shares_)
    same(texts.probabilities(TEXTS[:9]), adapted.predict_proba(TEXTS[:9]))
    assert texts.delete("/domains/a").status_code == 204
    assert texts.get("/domains/a").status_code == texts.delete("/domains/a").status_code == 404
    assert 'domain="a"' not in texts.get("/metrics").text
    same(texts.probabilities(TEXTS[:9], "a"), adapted.stream().predict_proba(TEXTS[:9]))


def test_domains_are_limited_and_may_have_any_name(texts):
    names = ["../up/", 'Küche "3" {x}?', "x" * 200]
    assert texts.ask([""], "nothing to learn").status_code == 200
    for name in names:
        assert texts.ask(TEXTS[:2], name).status_code == 200
        summary = texts.get(f"/domains/{quote(name, safe='')}").json()
        assert summary["domain"] == name
        assert re.fullmatch(r"#\w{24}", summary["metric_label"])
        assert texts.metric("afield_domain_rows_total", domain=summary["metric_label"]) == 2
    assert texts.ask(TEXTS[:1], "fourth").status_code == 429
    assert texts.ask(TEXTS[:1], names[0]).status_code == 200
    texts.delete(f"/domains/{names[2]}")
    assert texts.ask(TEXTS[:1], "fourth").status_code == 200


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 422, "not JSON"),
        (b'{"inputs": ["secret \xff"]}', 422, "not JSON"),
        (b"[" * 50_000, 422, "not JSON"),
        (b"[" + b"[]," * 200_000, 413, "brackets"),
        (b'["secret"]', 422, "must be an object"),
        (b'{"inputs": "secret"}', 422, "list of up to 100 single texts"),
        (b'{"inputs": ["secret", NaN]}', 422, "inputs[1]"),
        (b'{"inputs": [["secret", "pair"]]}', 422, "inputs[0]"),
        (b'{"inputs": ["secret"], "domian": "a"}', 422, "domian"),
        (b'{"inputs": ["secret"], "\\ud800": "a"}', 422, "no field"),
        (b'{"inputs": ["a"], "domain": ""}', 422, "domain"),
        (b'{"inputs": ["a"], "domain": "secret\\n"}', 422, "domain"),
        (b'{"inputs": ["a"], "domain": "secret\\ud800"}', 422, "domain"),
        (question(*["secret"] * 101), 422, "up to 100"),
        (question("secret" * 200_000), 413, "over 1 MB"),
        ([b"secret" * 10_000] * 20, 413, "over 1 MB"),  # in chunks, with no length
    ],
    ids=lambda value: None if isinstance(value, int) else str(value)[:24],
)
def test_a_bad_body_gets_its_cause(body, status, message, texts):
    content = body if isinstance(body, bytes) else iter(body)
    reply = texts.post("/predict", content=content, headers=JSON)
    assert reply.status_code == status
    assert message in reply.json()["detail"]
    assert "secret" not in reply.text + texts.log.read_text()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(inputs=VALUES | st.lists(st.text(st.characters())), domain=st.none() | VALUES)
def test_any_json_is_answered_or_refused(server, inputs, domain):
    reply = server.ask(inputs, domain)
    assert reply.status_code in (200, 422)
    if reply.is_success:
        assert len(reply.json()["predictions"]) == len(inputs)
        if domain is not None:
            server.delete(f"/domains/{quote(domain, safe='').replace('.', '%2E')}")
    assert server.get("/domains").json() == {"domains": []}


def test_clients_that_never_finish_are_dropped(texts):
    with (
        texts.connect() as silent,
        texts.connect() as endless,
        texts.begin(b'{"inputs":', length=100) as slow,
        texts.begin(b"", length=10**10) as huge,
    ):
        endless.sendall(b"GET /healthz HTTP/1.1\r\nLong: " + b"x" * 66_000)
        assert texts.ask(TEXTS[:1]).status_code == 200
        answers = [each.makefile("rb").read()[:12] for each in (silent, endless, slow, huge)]
    assert answers == [b"", b"HTTP/1.1 400", b"HTTP/1.1 408", b"HTTP/1.1 413"]


def test_other_sites_pages_cannot_use_a_server_without_a_token(texts):
    def status(**headers):
        return texts.post("/predict", content=question("a"), headers=JSON | headers).status_code

    assert status(Host="localhost:1") == status(Host="[::1]") == 200
    assert status(Origin=str(texts.base_url).rstrip("/")) == 200
    for headers in ({"Host": "site.invalid"}, {"Host": "["}, {"Origin": "http://site.invalid"}):
        assert status(**headers) == 403
    assert status(**{"Content-Type": "text/plain"}) == status(**{"Content-Encoding": "gzip"}) == 415


def test_it_keeps_no_trace_of_inputs(texts):
    cache = texts.log.with_name("cache") / "cache.sqlite"
    before, log = cache.read_bytes(), texts.log.read_text()
    for domain in (None, "secret"):
        assert texts.ask(["a secret sequel , ?"], domain).status_code == 200
    assert texts.get("/secret").status_code == 404
    assert (cache.read_bytes(), texts.log.read_text()) == (before, log)
    assert texts.metric("afield_requests_total", route="other", status="404") >= 1
    assert texts.metric("afield_request_seconds_count", route="/predict") >= 2


def test_the_api_describes_itself(texts):
    operation = texts.get("/openapi.json").json()["paths"]["/predict"]["post"]
    schema = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert schema["inputs"]["maxItems"] == 100
    assert texts.ask(schema["inputs"]["examples"][0]).status_code == 200


def test_the_docs_example_runs(texts):
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
    request, answer = re.search(r"-d '(.*?)'.*?```json\n(.*?)```", page, re.S).groups()
    (found,) = texts.post("/predict", content=request, headers=JSON).json()["predictions"]
    assert found.keys() == json.loads(answer)["predictions"][0].keys()
    for name in re.findall(r"`(afield_\w+)", page):
        assert f"# TYPE {name} " in texts.get("/metrics").text


def test_sigterm_finishes_the_requests_in_flight_and_a_restart_goes_on(text_model, pool, tmp_path):
    model, options = saved(text_model, tmp_path), ("--state", tmp_path / "state", "--half-life=20")
    wanted = text_model.stream(half_life=20).predict_proba(TEXTS[:90])

    def refuses_connections():
        try:
            first.connect().close()
        except ConnectionError:
            return True

    with serving(model, *options) as first:
        same(first.probabilities(TEXTS[:10], "shop"), wanted[:10])
        with first.held(pool, tmp_path / "gate"):
            waiting = pool.submit(first.ask, TEXTS[10:50], "shop")
            first.wait_for_queue(3)
            first.process.send_signal(signal.SIGTERM)
            until(refuses_connections)
        same(matrix(waiting.result()), wanted[10:50])
        assert first.process.wait(120) == 0
    with serving(model, *options) as second:
        same(second.probabilities(TEXTS[50:90], "shop"), wanted[50:])
        assert second.get("/domains/shop").json()["rows"] == 90


def test_state_survives_a_kill_and_serves_one_model(feature_model, run, tmp_path):
    model, state = saved(feature_model, tmp_path), tmp_path / "state"
    wanted, rows = feature_model.stream().predict_proba(FEATURES), FEATURES.tolist()
    file, arguments = state / "domains.sqlite", ("--port", 0, "--state", state)
    with serving(model, "--state", state) as first:
        first.ask(rows[:200], "kept")
        first.ask(rows[:9], "regretted")
        until(lambda: b"regretted" in file.read_bytes())  # they are saved in order of name
        first.delete("/domains/regretted")
        assert "Another server" in run("serve", model, *arguments, status=2).err
    assert all(b"regretted" not in each.read_bytes() for each in state.iterdir())
    assert (state.stat().st_mode | file.stat().st_mode) & 0o077 == 0
    with serving(model, "--state", state) as second:
        assert [each["domain"] for each in second.get("/domains").json()["domains"]] == ["kept"]
        same(second.probabilities(rows[200:], "kept"), wanted[200:])

    afield.Classifier("precomputed").fit(*World(seed=1).sources(200)).save("other")
    assert "another model" in run("serve", "other", *arguments, status=2).err
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE domains SET arrays = substr(arrays, 2)")
    assert "damaged" in run("serve", model, *arguments, status=2).err
    file.write_text("no database" * 100)
    assert "damaged" in run("serve", model, *arguments, status=2).err


def test_state_of_format_1_goes_on_with_the_same_answers(tmp_path):
    stored = shutil.copytree(FIXTURES / "server_state_1", tmp_path / "stored")
    wanted = json.loads((stored / "answers.json").read_text())
    with serving(stored / "model", "--state", stored / "state") as server:
        for name, value in server.get("/domains/shop").json().items():
            assert value == pytest.approx(wanted["summary"][name])
        same(server.probabilities(wanted["inputs"], "shop"), wanted["probabilities"])


def test_features_with_an_adapter_and_experts_behind_a_token(feature_model, tmp_path):
    random, final = np.random.default_rng(0), feature_model.model_.final
    shapes = ((3, 24, 2), (3, 2), (3, 24), (24,))
    experts = Experts(*(random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes))
    layer = Layer(np.eye(24, dtype=np.float32) / 2, np.zeros(24, np.float32))
    stage = replace(final, adapter=(layer,), head=replace(final.head, experts=experts))
    model = afield.load(saved(feature_model, tmp_path))
    model.model_ = replace(model.model_, stages=(stage,))
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    with serving(saved(model, tmp_path), "--token-file", tmp_path / "token") as server:
        assert server.get("/healthz").status_code == server.get("/docs").status_code == 200
        for wrong in ("", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xff"):
            server.headers = httpx.Headers({"Authorization": wrong})
            replies = [server.get(path) for path in ("/metrics", "/domains", "/openapi.json")]
            replies += [server.ask([]), server.delete("/domains/a")]
            assert {reply.status_code for reply in replies} == {401}
        server.headers = {"Authorization": f"Bearer {TOKEN}", "Host": "proxy.invalid"}

        rows = FEATURES[:200]
        reply = server.ask([*rows.tolist(), None])
        same(matrix(reply), [*model.predict_proba(rows), [np.nan] * 2])
        assert reply.json()["predictions"][0]["label"] == model.predict(rows)[0]
        for bad in ([0.0] * 23, [np.nan] * 24, [1e300] * 24, [10**400] * 24, ["1"] * 24):
            assert server.ask([bad]).status_code == 422
        assert server.ask([rows[0].tolist(), [1e30] * 24], "near").status_code == 422

        # The adapter halves each row, so doubled rows are like the source, in another balance.
        near = server.probabilities((2 * rows).tolist(), "near")
        same(near, model.stream().predict_proba(2 * rows))
        server.ask((2 * (rows + World().far(0))).tolist(), "far")
        assert server.metric("afield_domain_drift", domain="near") < 0.25
        assert server.metric("afield_domain_drift", domain="far") == pytest.approx(1, abs=0.15)
        assert server.log.read_text().count("\n") == 1


@pytest.mark.parametrize("case", ["taught", "several labels"])
def test_new_classes_and_several_labels_are_served(case, tmp_path):
    rows, labels = World(3, separation=6).draw(400)
    if case == "taught":
        model = afield.Classifier().fit(rows[labels < 2], labels[labels < 2])
        model = model.adapt(rows, [*labels[:30].tolist(), *[None] * 370])
    else:
        model = afield.Classifier().fit(rows, [list(compress("abc", row > 1)) for row in rows])
    with serving(saved(model, tmp_path)) as server:
        for domain, local in ((None, model), ("shop", model.stream())):
            reply, wanted = (
                server.ask(rows[:150].tolist(), domain),
                local.predict_details(rows[:150]),
            )
            same(matrix(reply), wanted.probabilities)
            assert [each["label"] for each in reply.json()["predictions"]] == list(wanted.values)
        assert len(server.get("/domains/shop").json()["class_shares"]) == 3


def test_pairs(tiny, tmp_path):
    table = reviews(40)
    pairs = list(zip(table["text"], TEXTS, strict=False))
    model = afield.Classifier(tiny("bert"), readout="2:mean").fit(pairs, table["label"])
    inputs = [*pairs[:5], ("great", ""), (None, "poor"), None]
    with serving(saved(model, tmp_path)) as server:
        same(server.probabilities(inputs), model.predict_proba(inputs))
        same(server.probabilities(inputs, "a"), model.stream().predict_proba(inputs))
        for bad in ("ab", ["a"], ["a", "b", "c"], ["a", 1]):
            assert "pairs of texts" in server.ask([bad]).json()["detail"]


@pytest.fixture(scope="module")
def image_model(tiny, tmp_path_factory):
    data = afield.read(write_photos(tmp_path_factory.mktemp("images") / "photos", each=3))
    return afield.Classifier(tiny("vit"), readout="2:first").fit(data.inputs, data.labels)


def test_images(image_model, photos, tmp_path):
    model, paths = image_model, sorted(map(str, photos.rglob("*.png")))[:5]
    files = [Path(path).read_bytes() for path in paths]
    bomb = io.BytesIO()
    Image.new("1", (1001, 1000)).save(bomb, "PNG")
    with serving(saved(model, tmp_path), "--max-megapixels=1", "--max-rows=5") as server:

        def upload(*files, **fields):
            return server.post("/predict", files=[("inputs", file) for file in files], data=fields)

        same(matrix(upload(*files)), model.predict_proba(paths))
        encoded = [base64.encodebytes(file).decode() for file in files]
        encoded[0] = f"data:image/png;base64,{encoded[0]}"
        same(server.probabilities(encoded), model.predict_proba(paths))
        refusals = [
            (server.ask(paths[:1]), 422, "opens no path"),
            (upload(files[0], b"secret"), 422, "inputs[1] is not a JPEG"),
            (upload(files[0], files[1][:200], domain="a"), 422, "inputs[1] is damaged"),
            (upload(bomb.getvalue()), 413, "megapixels"),
            (upload(*files, files[0]), 422, "1 to 5 images"),
            (upload(files[0], inputs=paths[0]), 422, "as files"),
            (upload(files[0], domain="x" * 201), 422, "domain"),
        ]
        for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
            reply = server.post("/predict", content=b"secret", headers={"Content-Type": kind})
            refusals.append((reply, 422, "malformed"))
        for reply, status, message in refusals:
            assert (reply.status_code, message in reply.json()["detail"]) == (status, True), message
        same(matrix(upload(*files, domain="a")), model.stream().predict_proba(paths))
        assert server.log.read_text().count("\n") == 1


def test_the_api_page_uploads_with_a_token_and_a_domain(image_model, photos, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("There is no chromium.")
    photo, requests = next(photos.rglob("*.png")), []
    with (
        serving(saved(image_model, tmp_path), AFIELD_TOKEN=TOKEN) as server,
        playwright.sync_playwright() as driver,
    ):
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept(TOKEN))
        page.goto(str(server.base_url.join("/docs")))
        page.locator(".opblock-post .opblock-summary-control").click()
        page.locator("input[type=file]").set_input_files(photo)
        for domain in ("", "night"):
            page.get_by_placeholder("domain").fill(domain)
            page.wait_for_timeout(500)  # Swagger UI takes in typing after a pause
            with page.expect_response("**/predict") as answered:
                page.get_by_role("button", name="Execute").click()
            assert answered.value.ok
        shown = page.locator(".live-responses-table")
        playwright.expect(shown).to_contain_text(image_model.predict([photo])[0])
        server.headers = {"Authorization": f"Bearer {TOKEN}"}
        assert [each["domain"] for each in server.get("/domains").json()["domains"]] == ["night"]
    assert all(url.startswith((str(server.base_url), "data:")) for url in requests)


def test_mistakes_are_refused_before_it_starts(feature_model, run, tmp_path, monkeypatch):
    def refusal(*options, model="model", port=0):
        return run("serve", model, "--port", port, *options, status=2).err

    saved(feature_model, tmp_path)
    monkeypatch.delenv("AFIELD_TOKEN", raising=False)
    with monkeypatch.context() as patch:
        patch.delattr(socket, "create_server")  # so that not even a broken check opens the port
        assert "needs a token" in refusal("--host", "0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal(port=taken.getsockname()[1])
    assert "no model" in refusal(model="nowhere")
    assert "another --state" in refusal("--state", "model/model.json")
    assert TOKEN not in refusal("--token-file", TOKEN)
    monkeypatch.setenv("AFIELD_TOKEN", "short")
    assert "16 to 1,024" in refusal()
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in refusal()
