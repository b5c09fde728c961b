"""Downloads, from a server on loopback that each test starts."""

import functools
import hashlib
import http.server
import os
import threading
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet
from support import Project, needs_mirror, quiet

from layerclaims import LayerclaimsError, MissingEvidence
from layerclaims.commands import inventory
from layerclaims.evidence import downloads
from layerclaims.kinds.pairs import reading
from layerclaims.kinds.pairs.corpora import CORPORA

CONTENT = b"hello\n"
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
BLOB = "git:ce013625030ba8dba906f756967f9e9ca394464a"  # what `git hash-object` prints


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.cut:
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            self.wfile.write(CONTENT)
        elif not self.server.silent:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("served")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=folder)
    ) as made:
        made.folder, made.requests, made.cut, made.silent = folder, [], False, False
        made.url = f"http://127.0.0.1:{made.server_port}/"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def study(tmp_path, server, offline):
    project = Project(tmp_path)
    project.extend(f"""
        [archive]
        url = "{server.url}"
        folder = "theirs"
        files = {{ "one.json" = "{SHA256}", "two.json" = "{SHA256}", "big.npz" = "{BLOB}" }}
        [models.a]
        archived = {{ key = "a", results = ["one.json", "two.json"], states = "big.npz" }}
    """)
    for name in project.study.registration.archive.files:
        (server.folder / name).write_bytes(CONTENT)
    return project.study


def fetch(study, states=False):
    inventory.fetch([study], quiet(), states=states, corpora=True)


def test_states_come_only_on_request_and_nothing_comes_twice(study, server):
    fetch(study)
    assert server.requests == ["/one.json", "/two.json"]
    fetch(study, states=True)
    assert server.requests[2:] == ["/big.npz"]
    assert (
        study.model("a").providers["archived states"].downloads()[0].find().read_bytes() == CONTENT
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda server: (server.folder / "one.json").write_bytes(b"other"),
            "does not match its pinned digest",
        ),
        (lambda server: (server.folder / "one.json").unlink(), "HTTP 404"),
        (lambda server: setattr(server, "cut", True), "cut short"),
    ],
)
def test_a_failed_download_leaves_the_old_file_whole(study, server, cache, spoil, message):
    old = cache / "data/theirs/one.json"
    old.parent.mkdir(parents=True)
    old.write_bytes(b"old")
    spoil(server)
    with pytest.raises(LayerclaimsError, match=f"one.json: .*{message}"):
        fetch(study)
    assert old.read_bytes() == b"old"
    assert not list(cache.rglob("*.partial"))


def test_a_silent_host_is_tried_once(study, server):
    server.silent = True
    with pytest.raises(LayerclaimsError, match=r"no answer.*LAYERCLAIMS_DATA"):
        fetch(study, states=True)
    assert len(server.requests) == 1


def test_the_mirror_serves_instead_and_is_verified(study, server, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERCLAIMS_DATA", str(tmp_path))
    server.folder.rename(tmp_path / "theirs")
    fetch(study, states=True)
    (tmp_path / "theirs/one.json").write_bytes(b"other")
    (tmp_path / "theirs/two.json").unlink()
    with pytest.raises(
        LayerclaimsError, match=r"(?s)one.json: does not match.*lacks theirs/two.json"
    ):
        fetch(study)
    assert server.requests == []
    monkeypatch.setenv("LAYERCLAIMS_DATA", str(tmp_path / "typo"))
    with pytest.raises(LayerclaimsError, match="typo is not a folder"):
        downloads.mirror()


@needs_mirror
@pytest.mark.parametrize(("name", "count"), [("stsb", 1379), ("snli", 9824)])
def test_the_hubs_layout_gives_the_mirrors_pairs(server, monkeypatch, name, count):
    corpus = CORPORA[name]
    mirrored = corpus.load()
    rows = reading.read(Path(os.environ["LAYERCLAIMS_DATA"], corpus.mirrored), corpus.mirror_layout)
    first, second, scores, labels, _ = map(
        list, zip(*sorted(rows, key=lambda p: p.row), strict=True)
    )
    if name == "stsb":
        table = {"sentence1": first, "sentence2": second, "score": pyarrow.array(scores, "float32")}
    else:  # the Hub's file also has pairs with no gold label
        table = {
            "premise": [*first, "a"],
            "hypothesis": [*second, "b"],
            "label": [*map(int, labels), -1],
        }
    served = server.folder / "datasets" / corpus.hub_path
    served.parent.mkdir(parents=True)
    parquet.write_table(pyarrow.table(table), served)
    monkeypatch.delenv("LAYERCLAIMS_DATA")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    with pytest.raises(MissingEvidence, match="layerclaims fetch"):
        corpus.load()
    corpus.download.fetch()
    assert len(mirrored) == count
    assert [pair[:4] for pair in corpus.load()] == [pair[:4] for pair in mirrored]
