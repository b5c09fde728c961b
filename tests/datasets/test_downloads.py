"""Downloads, from a server on loopback that each test starts."""

import functools
import hashlib
import http.server
import os
import shutil
import ssl
import subprocess
import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from support import Project, needs_mirror, quiet

from layerclaims import LayerclaimsError, MissingEvidence
from layerclaims.cli import inventory
from layerclaims.datasets import downloads
from layerclaims.methods.embeddings.pairs.corpora import CORPORA

CONTENT = b"hello\n"
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
BLOB = "git:ce013625030ba8dba906f756967f9e9ca394464a"  # what `git hash-object` prints


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, and misbehaves in whatever way the server's attributes say."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if len(self.server.requests) <= self.server.refusals:
            self.send_response(429)
            self.send_header("Retry-After", "120")
            self.end_headers()
        elif len(self.server.requests) <= self.server.cut:
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            self.wfile.write(CONTENT)
        elif not self.server.silent:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path_factory, cache, monkeypatch):
    """A server that records its requests. The client's waits are recorded too, and take no time."""
    folder = tmp_path_factory.mktemp("served")
    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder = folder
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.refusals = 0  # So many first requests are told that the server is busy.
        server.cut = 0  # So many first responses break off.
        server.silent = False  # Whether it hangs up with no response.
        server.requests = []
        server.waits = []
        monkeypatch.setattr(time, "sleep", server.waits.append)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def study(tmp_path, server, offline):
    """A study whose archive is on the server: two files of results, and one of states."""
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
        (lambda server: setattr(server, "cut", 99), "cut short"),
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


def test_a_silent_hosts_other_files_are_not_tried(study, server):
    server.silent = True
    with pytest.raises(LayerclaimsError, match=r"no answer.*LAYERCLAIMS_DATA"):
        fetch(study, states=True)
    assert server.requests == ["/one.json"] * 4


def test_a_download_that_drops_is_tried_again(study, server):
    server.cut = 3
    fetch(study)
    assert server.requests == [*["/one.json"] * 4, "/two.json"]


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


@pytest.mark.parametrize(("refusals", "requests"), [(2, 4), (9, 4)])
def test_a_busy_host_is_tried_again_a_few_times(study, server, refusals, requests):
    server.refusals = refusals
    with pytest.raises(LayerclaimsError, match="HTTP 429") if refusals > 3 else nullcontext():
        fetch(study)
    assert len(server.requests) == requests
    assert set(server.waits) == {120}


def test_offline_mode_makes_no_request(study, server, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(LayerclaimsError, match="HF_HUB_OFFLINE is set"):
        fetch(study)
    assert server.requests == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_an_untrusted_certificate_is_named(offline, tmp_path):
    pem = tmp_path / "own.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run(["openssl", *request, "-keyout", pem, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(LayerclaimsError, match=r"certificate.*REQUESTS_CA_BUNDLE"):
            downloads.Download("x", f"https://127.0.0.1:{server.server_port}/x", bool).fetch()


@needs_mirror
@pytest.mark.parametrize(("name", "count"), [("stsb", 1379), ("snli", 9824)])
def test_a_corpus_is_fetched_as_it_is_published(server, monkeypatch, name, count):
    """The mirror's files are those at the pinned addresses, byte for byte."""
    file = replace(CORPORA[name].download, url=server.url + "published")
    corpus = replace(CORPORA[name], files=[file])
    shutil.copy(Path(os.environ["LAYERCLAIMS_DATA"], file.name), server.folder / "published")
    monkeypatch.delenv("LAYERCLAIMS_DATA")
    with pytest.raises(MissingEvidence, match="layerclaims fetch"):
        corpus.load()
    corpus.download.fetch()
    assert len(corpus.load()) == count
