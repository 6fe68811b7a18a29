"""The manual's words against the product. `.ci/examples/run.py` runs its examples."""

import inspect
import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import typer

import gatewright as gw
from gatewright import cells, study
from gatewright.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*\w(?![\w-])")
OTHER_PROGRAM = re.compile(r"\b(pip|pytest|dask|torchrun|git|taskset) .*?(?=gatewright |$)")
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", sorted(PAGES))


def options_of(command):
    return {"--help"} | {name for option in command.params for name in option.opts + option.secondary_opts}


def code_in(text):
    """The lines of the fenced blocks, and the spans between backticks."""
    parts = re.split(r"^ *```.*\n", text, flags=re.MULTILINE)
    lines = [line for block in parts[1::2] for line in block.replace("\\\n", "").splitlines()]
    return lines + [" ".join(span.split()) for span in re.findall("`([^`]+)`", "".join(parts[::2]))]


@each_page
def test_every_option_that_a_page_names_exists(page):
    known = {"--version"}.union(*map(options_of, COMMANDS.values()))
    for script in re.findall(r"\b(?:benchmarks|examples)/\w+\.py", PAGES[page]):
        known |= set(OPTION.findall((ROOT / script).read_text("utf-8")))
    for code in code_in(PAGES[page]):
        for other in OTHER_PROGRAM.finditer(code):
            known |= set(OPTION.findall(other[0]))
        for name, words in re.findall(r"(?:^|gatewright )([a-z][a-z-]*)( [^|&#]*)", code):
            if name in COMMANDS:
                assert set(OPTION.findall(words)) <= options_of(COMMANDS[name]), code
        for script, words in re.findall(r"\b((?:benchmarks|examples)/\w+\.py)([^|&#]*)", code):
            assert all(f'"{name}"' in (ROOT / script).read_text("utf-8") for name in OPTION.findall(words)), (
                code
            )
    assert set(OPTION.findall(PAGES[page])) - known == set()


@each_page
def test_every_link_file_and_extra_that_a_page_names_exists(page):
    text = PAGES[page]
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for file in re.findall(r"\b(?:src|tests|benchmarks|examples)/[\w/]+\.py", text):
        assert (ROOT / file).exists()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for names in re.findall(r'"\.\[([\w,]+)\]"', text):
        assert set(names.split(",")) <= extras.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_gives_a_command_exactly_its_options(name):
    text = PAGES["docs/commands.md"]
    assert f"| `gatewright {name}" in text
    rows = [line.split("|") for line in text.splitlines() if line.startswith("| `--")]
    listed = {option for row in rows if f"`{name}`" in row[2] for option in re.findall("`(.*?)`", row[1])}
    assert listed == {opt for option in COMMANDS[name].params for opt in option.opts if opt.startswith("-")}


def test_the_python_reference_has_every_public_name_and_no_other():
    text = PAGES["docs/python.md"]
    assert set(re.findall(r"`gw\.(\w+)", text)) == set(gw.__all__)
    assert {*study.__all__, *cells.__all__} <= set(re.findall(r"`(\w+)[`(]", text))
    for module, names in re.findall(r"^\| `(gatewright\.[\w.]+)` \|(.*)", text, re.MULTILINE):
        found = vars(import_module(module)).keys() | {"KeyboardInterrupt", "callback"}
        assert set(re.findall(r"`(\w+)[`(]", names)) <= found


@pytest.mark.parametrize("name", [*gw.__all__, *sorted({*study.__all__} - {*gw.__all__})])
def test_the_python_reference_has_every_parameter_and_method(name):
    def call(label, function):
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
        return f"{label}({', '.join('**' * (p.kind is p.VAR_KEYWORD) + p.name for p in parameters)})`"

    text, value = PAGES["docs/python.md"], getattr(gw if name in gw.__all__ else study, name)
    if inspect.isfunction(value) or f"{name}(" in text:
        assert call(name, value) in text
    if inspect.isclass(value) and value is not study.Tensors:  # Its methods are those that a study calls.
        for member in (
            vars(value).keys() - vars(value).get("__dataclass_fields__", {}).keys() - {"extra_repr"}
        ):
            found = getattr(value, member, None)
            if not member.startswith("_"):
                assert f"`{member}`" in text or call(f"`{member}", found) in text
