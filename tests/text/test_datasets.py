import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gatewright.errors import GatewrightError, InputError
from gatewright.text import (
    TokenSettings,
    dataset_files,
    dataset_pairs,
    datasets,
    encode_text,
    read_corpus,
    read_lines,
    read_text,
    train_tokenizer,
)

PUBLISHED = b"the published text\n"


def test_the_penn_treebank_has_its_published_counts(data):
    texts = [*read_corpus("ptb"), read_text("ptb:test")]
    tokenizer = train_tokenizer(texts[0], TokenSettings("whitespace"))
    assert len(tokenizer) == 10_000
    assert [len(encode_text(text, tokenizer)) for text in texts] == [929_589, 73_760, 82_430]


def test_tiny_shakespeare_has_its_usual_split(data):
    whole = (data / "shakespeare/input.txt").read_text()
    assert [text.read() for text in read_corpus("shakespeare")] == [whole[:1_003_854], whole[-111_540:]]


def test_every_tale_is_in_one_split(data):
    tales = [path for split in ("train", "valid", "test") for path in dataset_files(f"grimm:{split}")]
    assert sorted(tales) == dataset_files("grimm:all") == sorted((data / "grimm").iterdir())


@pytest.mark.parametrize(("split", "count"), [("train", 29_000), ("valid", 1014), ("test", 1000)])
def test_multi30k_has_its_published_counts(data, split, count):
    assert [len(list(read_lines(path))) for path in dataset_pairs(f"multi30k:{split}")] == [count, count]


def test_an_unknown_split_lists_the_known_ones():
    with pytest.raises(InputError, match="train, valid, test"):
        read_text("ptb:dev")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A data set named 'tiny', served on loopback."""
    pytest.importorskip("pooch")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(httpd.status)
            self.end_headers()
            self.wfile.write(httpd.content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.status, httpd.content = 0, 200, PUBLISHED
        tiny = datasets.Dataset(f"http://127.0.0.1:{httpd.server_port}/", {"train": ("a.txt",)})
        monkeypatch.setitem(datasets.DATASETS, "tiny", tiny)
        monkeypatch.setitem(datasets._hashes(), "tiny/a.txt", hashlib.sha256(PUBLISHED).hexdigest())
        monkeypatch.setenv("GATEWRIGHT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("GATEWRIGHT_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def test_a_data_set_is_downloaded_once(server):
    assert read_text("tiny").read() == read_text("tiny:train").read() == PUBLISHED.decode()
    assert server.requests == 1


@pytest.mark.parametrize(("status", "content"), [(200, b"something else"), (404, b"")])
def test_a_bad_download_is_refused_and_not_kept(server, tmp_path, status, content):
    server.status, server.content = status, content
    with pytest.raises(GatewrightError, match=r"cannot download .*GATEWRIGHT_DATA"):
        read_text("tiny")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_local_copy_is_checked_and_needs_no_download(server, tmp_path):
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny/a.txt").write_bytes(PUBLISHED)
    assert read_text("tiny").read() == PUBLISHED.decode()
    (tmp_path / "tiny/a.txt").write_bytes(b"edited")
    with pytest.raises(InputError, match="not the published file"):
        read_text("tiny")
    assert server.requests == 0
