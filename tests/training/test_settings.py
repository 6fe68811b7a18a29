import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewright import InputError
from gatewright.text import TextStatistics
from gatewright.training import budget
from gatewright.training.batches import steps_per_epoch
from gatewright.training.layering import gather
from gatewright.training.presets import PRESETS
from gatewright.training.settings import LanguageSettings


def test_flags_override_a_file_which_overrides_a_preset(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text('preset = "ptb-small"\nhidden = 50\nlayers = 3\nweight-drop = 0.1\nminutes = 2\n')
    given = gather(LanguageSettings, {"layers": 4, "batch": None}, file)
    assert [given[name] for name in ("batch", "hidden", "layers", "weight_drop")] == [20, 50, 4, 0.1]
    assert given["minutes"] == 2 and "epochs" not in given


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_settings_file_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "RUN.JSON").write_bytes('{\r\n"hidden": 7\r\n}\r\n\r\n'.encode(encoding))
    assert gather(LanguageSettings, {}, tmp_path / "RUN.JSON") == {"hidden": 7}


def test_a_settings_file_runs_code_only_when_trusted(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text('cell = "mine.py:Mine"')
    with pytest.raises(InputError, match="--trust-code"):
        gather(LanguageSettings, {}, file)
    assert gather(LanguageSettings, {}, file, trust_code=True) == {"cell": f"{tmp_path / 'mine.py'}:Mine"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"hiden": 3}, "Did you mean hidden"),
        ({"hidden": 0}, "hidden cannot be 0"),
        ({"hidden": 2.5}, "whole number"),
        ({"layers": True}, "whole number"),
        ({"dropout": 1}, "below 1"),
        ({"lr": float("nan")}, "lr cannot be nan"),
        ({"lower": "no"}, "true or false"),
        ({"optimizer": "lion"}, "adamw, adam, sgd"),
        ({"steps": 3, "minutes": 1}, "only one"),
        ({"steps": 3, "revisions": [[5, 9]]}, "revisions do not fit"),
    ],
)
def test_a_wrong_setting_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        gather(LanguageSettings, flags)


@given(
    st.one_of(st.integers(2, 300), st.integers(300, 10**9)),
    st.integers(3, 200_000),
    st.sampled_from([{"steps": 1}, {"steps": 10**5}, {"epochs": 1}, {"epochs": 50}, 1e8, 1e13, 1e17]),
)
def test_the_rule_gives_valid_sizes_that_fit_any_data(tokens, vocabulary, allowed):
    given, operations = (allowed, None) if isinstance(allowed, dict) else ({}, allowed)
    settings = LanguageSettings(
        **budget.language_settings(given, tokens, vocabulary, operations) | {"epochs": None}
    )
    epoch = steps_per_epoch(tokens, settings.batch, settings.unroll)
    assert epoch >= 1
    assert "epochs" not in given or settings.steps == given["epochs"] * epoch


@pytest.mark.parametrize(
    ("size", "alphabet", "tokens"), [(10**5, 80, "char"), (10**7, 80, "bpe"), (10**7, 4000, "char")]
)
def test_subwords_are_chosen_for_much_text_in_a_small_alphabet(size, alphabet, tokens):
    assert budget.choose_tokens({}, TextStatistics(size, alphabet))["tokens"] == tokens


def test_more_time_buys_a_larger_model_with_more_dropout():
    short, long = (budget.language_settings({}, 10**6, 10_000, operations) for operations in (1e13, 1e14))
    assert short["hidden"] < long["hidden"] and short["dropout"] < long["dropout"]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_rule_adds_nothing_to_a_published_recipe(preset):
    given = gather(LanguageSettings, {}, preset=preset)
    s = LanguageSettings(**budget.language_settings(given, 929_589, 10_000, None) | {"epochs": None})
    assert budget.choose_cell(given) == "lstm"
    assert (s.embedding_scale, s.embedding_rate, s.embedding_dropout) == (1, 1, None)
    assert not (s.tied or s.average or s.weight_decay or s.weight_drop or s.zoneout or s.softmax_samples)


def test_a_given_dropout_holds_for_the_embedding_too():
    chosen, given = (budget.language_settings(given, 10**6, 60, 1e14) for given in ({}, {"dropout": 0.3}))
    assert chosen["embedding_dropout"] < chosen["dropout"] / 10
    assert given["embedding_dropout"] is None
