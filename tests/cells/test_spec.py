import copy
import inspect
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gatewright.cells import BUILT_IN, Cell, cell_options, resolve
from gatewright.cells.options import format_options, parse_options
from gatewright.errors import InputError

MINE = """\
import torch
from gatewright.cells import Cell

class Mine(Cell):
    def __init__(self, input_size, hidden_size, gain=1.0, num_layers=None):
        super().__init__(input_size, hidden_size)
        self.gain, self.num_layers = gain, num_layers
        self.wx = torch.nn.Linear(input_size, hidden_size)

    def forward(self, x, h):  # café
        return (self.gain * self.wx(x) + h,)

class Other:
    pass
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "my cells (1).PY"
    path.write_text(MINE, encoding="utf-8")
    return path


def test_all_ways_to_name_a_cell_agree():
    spec = resolve("elstm", clip=2, activation="relu")
    assert spec.name == "elstm(activation=relu, clip=2)"
    assert (spec.cell, spec.source) == (BUILT_IN["elstm"], None)
    assert spec == resolve(spec) == resolve(spec.name) == resolve(" elstm (clip = 2, activation='relu',) ")
    assert spec == resolve(spec.cell, **spec.options) == resolve(resolve("elstm(clip=1)"), **spec.options)
    assert resolve("gru-cho()").name == "gru-cho"


def test_bare_words_for_constants_are_not_text():
    options = parse_options("a=false, b=True, c=none, d=log-uniform, e='false', f=(1, -2e3)")
    assert options == {"a": False, "b": True, "c": None, "d": "log-uniform", "e": "false", "f": (1, -2000)}


scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5)


@given(st.dictionaries(st.sampled_from("abc"), scalars | st.just("lambda") | st.lists(scalars, max_size=2)))
def test_options_survive_being_written_as_text(options):
    assert parse_options(format_options(options)) == options


@pytest.mark.parametrize("name", BUILT_IN)
def test_cell_has_a_summary_a_citation_and_defaults_that_it_accepts(name):
    summary, citation = inspect.cleandoc(BUILT_IN[name].__doc__).split("\n\n", 1)
    assert "\n" not in summary
    assert any(character.isdigit() for character in citation)
    defaults = {key: option.default for key, option in cell_options(BUILT_IN[name]).items()}
    assert resolve(resolve(name, **defaults).name).options == defaults


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("peepole", "Did you mean peephole"),
        ("LSTM", "Did you mean lstm"),
        ("transformer", "gatewright cells"),
        ("", "Cannot read"),
        ("mine.py", "FILE.py:CLASS"),
        ("lstm(proj_size=2", "Cannot read"),
        ("lstm(2)", "key=value"),
        ("lstm(proj_size=1)(proj_size=2)", "key=value"),
        ("lstm(proj_size=1, proj_size=2)", "twice"),
        ("lstm(proj_size=len('ab'))", "Python literal"),
        ("lstm(size=2)", "options are forget_bias, proj_size"),
        ("gru(size=2)", "takes none"),
        ("slim2(forget_bias=1)", "no option 'forget_bias'"),
        ("slstm(layer=1)", "no option 'layer'"),
        ("elstm(activation=gelu)", "one of elu, sigmoid, tanh, relu"),
        ("elstm(clip=big)", "a number or none"),
        ("mogrifier(rounds=2.5)", "a whole number"),
        ("cifg(peepholes=no)", "true or false"),
        ("missing.py:Mine", "No such file"),
        (torch.nn.GRUCell, "GRUCell is not a cell class"),
        (Cell(1, 1), "An instance of Cell"),
    ],
)
def test_mistakes_get_one_line_with_the_remedy(cell, message):
    with pytest.raises(InputError, match=message) as caught:
        resolve(cell)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "lstm(proj_size=8)",
        "peephole(clip=0)",
        "phased(open_ratio=0)",
        "clockwork(modules=9)",
        "slstm(heads=3)",
        "mogrifier(rounds=-1)",
        "hyper(dropout=1)",
        "depth-adaptive(depth=0)",
    ],
)
def test_values_out_of_range_are_refused_by_name(text):
    with pytest.raises(InputError, match=text.partition("(")[2][:-1]):
        resolve(text).build(4, 8)


def test_constructors_that_cannot_be_called_are_refused():
    class NoSizes(Cell):
        def __init__(self): ...

    class Needy(Cell):
        def __init__(self, input_size, hidden_size, rate, **rest): ...

    with pytest.raises(InputError, match="input_size, hidden_size"):
        resolve(NoSizes)
    with pytest.raises(InputError, match="needs the option rate"):
        resolve(Needy)
    assert resolve(Needy, rate=1, other=2).name == "Needy(other=2, rate=1)"


def test_a_files_cell_gets_its_options_and_only_the_place_that_it_names(file):
    spec = resolve(f"{file}:Mine(gain=3)")
    cell = spec.build(2, 4, layer=1, num_layers=5)
    assert (cell.gain, cell.num_layers, spec.source) == (3, 5, file.resolve())
    assert resolve(spec.name) == spec
    assert list(file.parent.iterdir()) == [file]


def test_a_files_cell_can_be_copied_pickled_and_read(file):
    spec = resolve(f"{file}:Mine")
    cell, x, h = spec.build(2, 4), torch.randn(1, 2), torch.randn(1, 4)
    for twin in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert torch.equal(twin(x, h)[0], cell(x, h)[0])
    assert inspect.getsource(spec.cell).startswith("class Mine(Cell):")
    assert pickle.loads(pickle.dumps(spec)) == spec
    file.unlink()
    assert copy.deepcopy(spec) == spec


def test_a_files_spec_reaches_a_process_that_lacks_the_file(file):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).build(2, 4).gain)"
    pickled = pickle.dumps(resolve(f"{file}:Mine(gain=3)"))
    file.unlink()
    assert subprocess.check_output([sys.executable, "-c", program], input=pickled).strip() == b"3"


def test_a_class_that_the_file_renamed_can_be_copied(file):
    file.write_text(MINE + "\nRenamed = Mine\ndel Mine\n")
    spec = resolve(f"{file}:Renamed(gain=2)")
    assert copy.deepcopy(spec) == spec


def test_an_edited_file_is_read_again(file):
    before = resolve(f"{file}:Mine").build(2, 4)
    file.write_text(MINE.replace("1.0", "2.0"), encoding="utf-8-sig", newline="\r\n")
    assert resolve(f"{file}:Mine").build(2, 4).gain == 2
    assert pickle.loads(pickle.dumps(before)).gain == 1


@pytest.mark.parametrize(
    ("ending", "name", "message"),
    [
        ("", "Mien", "Its cells are Mine"),
        ("", "Other", "not a cell"),
        ("1 / 0", "Mine", "line 15, fails to import .ZeroDivisionError"),
        ("def (", "Mine", "SyntaxError.*line 15"),
        ("raise SystemExit(2)", "Mine", "SystemExit"),
    ],
)
def test_mistakes_in_a_file_are_named_every_time(file, ending, name, message):
    file.write_text(MINE + ending, encoding="utf-8")
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            resolve(f"{file}:{name}")
