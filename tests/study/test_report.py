import csv
import io
import json
import os
import re
import shutil
import subprocess
from html import escape, unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_studies import made_up

from gatewright.study.report import render, tables
from gatewright.study.report.wording import number

TEXT = "</p><script>document.title='ran'</script><img src=x> {{ 7 * 7 }} $x_$ 床前 " + "long" * 60
LABELS = ["=1+1", "<b>&_%#$^~\\{x}", "[2em]", "@a", "-" + "wide" * 20]


@pytest.fixture(scope="module")
def files():
    figures = [[10, 11, 12], [8, 9.1, 10], [10, None, 9], [None] * 3, [11, 10, 13]]
    return render(made_up(figures, LABELS, text=TEXT))


def test_a_spreadsheet_gets_labels_as_text_and_differences_as_numbers(files):
    rows = list(csv.DictReader(io.StringIO(files["results.csv"])))
    assert [row["label"] for row in rows] == ["'=1+1", LABELS[1], "[2em]", "'@a", f"'{LABELS[4]}"]
    assert float(rows[1]["difference"]) == pytest.approx(-5.9 / 3) and rows[3]["mean"] == ""
    trials = list(csv.DictReader(io.StringIO(files["trials.csv"])))
    assert len(trials) == 15 and trials[0]["label"] == "'=1+1" and trials[7]["status"] == "diverged"


def test_latex_gets_labels_as_text(files):
    rows = files["results.tex"].splitlines()[4:9]
    assert rows[1].startswith(
        r"\textless{}b\textgreater{}\&\_\%\#\$\textasciicircum{}\textasciitilde{}\textbackslash{}\{x\} & "
    )
    assert rows[2].startswith("{[}2em{]} & ") and r"11.00 $\pm$ 1.0" in rows[0]


@given(st.text(min_size=1).filter(str.isprintable))
def test_no_label_changes_the_shape_of_the_latex_table(label):
    row = re.sub(
        r"\\[&%$#_{}]|\\text\w+{}|\$\\pm\$",
        "",
        tables.latex(made_up([[1], [2]], [label, "b"])).split("\n")[4],
    )
    assert row.count("&") == 7 and not set(row.removesuffix(r" \\")) & set("\\%$#_^~")


def test_json_is_strict_and_keeps_labels_as_they_are(files):
    values = json.loads(files["results.json"], parse_constant=pytest.fail)
    assert [cell["label"] for cell in values["cells"]] == LABELS
    assert values["cells"][2]["values"] == [10, None, 9]
    assert values["metrics"]["bleurt"] == {"measured": False, "reason": "not asked for"}


def test_the_page_fetches_nothing_and_escapes_all_text(files):
    page = files["report.html"]
    assert not re.search(r"<script|<img|<link|https?:|@import|url\((?!#)", page)
    assert page.count("<svg") == 5 and "{{ 7 * 7 }}" in page and LABELS[1] not in page


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (115.912, "115.9"),
        (12345.6, "12,346"),
        (0.001234, "0.001234"),
        (0, "0"),
        (-2e-7, "-2.000e-07"),
        (None, "-"),
    ],
)
def test_numbers_keep_four_digits(value, text):
    assert number(value) == text


MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(
  ({contentDocument: page}) => ({
    width: page.documentElement.scrollWidth,
    verdict: page.querySelector("h1").innerText,
    verdictTop: page.querySelector("h1").getBoundingClientRect().top,
    charts: [...page.querySelectorAll("svg")].map(chart => chart.getBoundingClientRect().width),
    sample: page.querySelector(".cards p").innerText,
    foreign: page.querySelectorAll("script, img").length,
  })))</script>"""


def test_the_page_fits_a_wide_and_a_narrow_browser(files, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    widths, page = (1280, 360), escape(files["report.html"])
    frames = "".join(f'<iframe width="{width}" height="800" srcdoc="{page}"></iframe>' for width in widths)
    (tmp_path / "frames.html").write_text(f'<!doctype html><meta charset="utf-8">{frames}{MEASURE}', "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--hide-scrollbars"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags, "--dump-dom", (tmp_path / "frames.html").as_uri()]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    views = json.loads(unescape(re.search(r"<body>(.*)</body>", printed, re.DOTALL)[1]))
    for width, view in zip(widths, views, strict=True):
        assert view["width"] == width and view["verdictTop"] < 100
        assert view["verdict"].startswith(f"{LABELS[1]} is better than =1+1.")
        assert len(view["charts"]) == 5 and all(300 < chart < 600 for chart in view["charts"])
        assert (view["sample"], view["foreign"]) == (TEXT, 0)
