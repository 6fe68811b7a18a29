"""Machine code on disk, written whole and checked on reading. Without a folder, code stays in memory."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("GATEWRIGHT_CACHE") or platformdirs.user_cache_path("gatewright") / "kernels")


def cached(identity: str, build: Callable[[], bytes]) -> bytes:
    name = hashlib.sha256(_compiler_digest() + identity.encode()).hexdigest()
    path = folder() / name
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if _digest(name, entry[_DIGEST_BYTES:]) == entry[:_DIGEST_BYTES]:
            return entry[_DIGEST_BYTES:]
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (Path(scratch) / name).write_bytes(_digest(name, code) + code)
            (Path(scratch) / name).replace(path)
    return code


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _compiler_digest() -> bytes:
    """Any change to the compiler retires what it made before."""
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    ).digest()
