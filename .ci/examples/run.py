"""Runs the examples in pages of the manual: python .ci/examples/run.py README.md docs/*.md

Each page gets a new folder of stand-in files, outside the checkout, and a path with no compiler on it. Its
blocks run in order, with their budgets cut down. A block runs if its language is python, sh, console or none.

    <!-- not run: REASON -->    above a block skips it
    <!-- needs: corpora -->     skips it unless GATEWRIGHT_DATA is set

Lines that install or test do nothing, and nor do benchmarks. tests/test_docs.py checks their words.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = ("bash", "cat", "cp", "cut", "grep", "head", "ls", "mkdir", "mv", "sed", "sort", "tail", "wc")
PAGE_SECONDS = 600


def main(pages):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "bin").mkdir()
        for tool in TOOLS:
            (scratch / "bin" / tool).symlink_to(shutil.which(tool))
        environment = os.environ | {
            "PATH": str(scratch / "bin"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        }
        environment.setdefault("GATEWRIGHT_CACHE", str(scratch / "kernels"))
        (files := scratch / "files").mkdir()
        subprocess.run([sys.executable, HERE / "stand_ins.py"], cwd=files, env=environment, check=True)

        def run(page):
            began, folder = time.monotonic(), shutil.copytree(files, scratch / page.stem)
            ended = subprocess.run(
                [sys.executable, HERE / "page.py", page.resolve()],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=PAGE_SECONDS,
            )
            verdict = f"FAILED\n{ended.stderr}" if ended.returncode else "ok"
            print(f"{ended.stdout}{page} ({time.monotonic() - began:.0f} s): {verdict}", flush=True)
            return ended.returncode

        with ThreadPoolExecutor(2) as pool:
            return any(list(pool.map(run, pages)))


if __name__ == "__main__":
    sys.exit(main([Path(page) for page in sys.argv[1:]]))
