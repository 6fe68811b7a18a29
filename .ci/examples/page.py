"""Runs one page's blocks in the current folder. The Python blocks share their names, as in one session."""

import contextlib
import functools
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import traceback
from pathlib import Path

import torch
from command import cut_down, stay_offline
from markdown_it import MarkdownIt

import gatewright as gw

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("command.py"))])
PRELUDE = f"""
set -euo pipefail
gatewright() {{ {COMMAND} "$@"; }}
pip() {{ :; }}
pytest() {{ :; }}
python() {{
    case "$1 ${{2-}}" in
        "-m venv") mkdir -p "$3/bin" && : > "$3/bin/activate" ;;
        "-m gatewright") gatewright "${{@:3}}" ;;
        -m*) echo "Mark this block as not run." >&2; return 1 ;;
        benchmarks/*) test -f "$1" ;;
        *) {shlex.quote(sys.executable)} "$@" ;;
    esac
}}
python3() {{ python "$@"; }}
"""


def blocks(page):
    """Each fenced block, with the reason to skip it if there is one."""
    before = ""
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type == "fence":
            skip = re.fullmatch(r"<!-- not run: (.{8,}) -->", before)
            lacking = before == "<!-- needs: corpora -->" and "GATEWRIGHT_DATA" not in os.environ
            yield token, skip[1] if skip else "GATEWRIGHT_DATA is not set" if lacking else None
        before = token.content.strip() if token.type == "html_block" else ""


def run_shell(code):
    if "--resume" not in code:  # A block may write a folder that another wrote, as its alternative.
        for out in re.findall(r"(?:-o|--out) ([\w-]+)\s", code):
            shutil.rmtree(out, ignore_errors=True)
    ended = subprocess.run(["bash", "-c", PRELUDE + code], capture_output=True, text=True)
    if ended.returncode:
        raise SystemExit(f"Exit status {ended.returncode}:\n{ended.stderr[-600:]}")


def run_console(code):
    run_shell("".join(re.findall(r"^\$ ((?:.*\\\n)*.*\n)", code, re.MULTILINE)))


def with_small_budget(name):
    function = getattr(gw, name)

    @functools.wraps(function)
    def call(*arguments, **options):
        out = options.get("out", arguments[1] if len(arguments) > 1 else None)
        if name != "score" and not options.get("resume") and re.fullmatch(r"[\w-]+", str(out)):
            shutil.rmtree(out, ignore_errors=True)
        return function(*arguments, **options | cut_down(name, options, repr((arguments, options))))

    return call


def main(page):
    stay_offline()
    for name in {"train", "train_translator", "compare", "reproduce", "export", "score"} & set(gw.__all__):
        setattr(gw, name, with_small_budget(name))
    names = {"__name__": "__main__", "torch": torch, "gw": gw}
    runners = {"": run_shell, "sh": run_shell, "bash": run_shell, "console": run_console}
    runners |= {"python": lambda code: exec(code, names), "json": json.loads, "toml": tomllib.loads}
    failed = False
    for block, skip in blocks(page):
        place = f"{page.name}:{block.map[0] + 1}"
        if skip:
            print(f"{place} is not run: {skip}")
        elif block.info != "text":
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    runners[block.info](block.content)
            except (Exception, SystemExit) as error:
                failed = True
                print(f"{place}:", *traceback.format_exception_only(error), file=sys.stderr)
    return failed


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
