from dataclasses import replace

import pytest
from made_up_studies import made_up
from metrics.checkpoints import sentences, write_bert

import gatewright as gw
from gatewright.study.scoring import score_outputs


@pytest.mark.parametrize("idf", [False, True])
def test_each_trial_gets_the_bertscore_that_its_outputs_get_alone(tmp_path, idf):
    write_bert(tmp_path)
    options, references = {"bertscore_model": tmp_path, "layer": 1, "idf": idf}, sentences(6, 0)
    results = made_up([[1.0, 1.0]])
    written = [sentences(6, 1), ["", *sentences(5, 2)]]
    outcomes = [replace(trial, outputs=texts) for trial, texts in zip(results.outcomes, written, strict=True)]
    found = score_outputs(
        "bertscore", replace(results.plan.subject, references=references), outcomes, options
    )
    for figures, texts in zip(
        [*found.trials.values(), found.unrelated], [*written, references[3:] + references[:3]], strict=True
    ):
        alone = gw.score(texts, references, "bertscore", **options)["bertscore"]
        for name in ("score", "precision", "recall"):
            assert figures[name] == pytest.approx(getattr(alone, name), abs=1e-6)
        assert found.signature == alone.signature
