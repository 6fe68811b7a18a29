import math

import numpy as np
import pytest
import torch
from tiny_models import story
from torch.nn import functional as F

from gatewright.cells import resolve
from gatewright.errors import InputError
from gatewright.study import Tensors
from gatewright.study.problems.memory import Adding, Copy
from gatewright.study.problems.pairs import PairProblem
from gatewright.study.problems.text import Continuations, TextProblem
from gatewright.text import Text, read_text


def test_the_adding_task_asks_for_the_sum_of_one_number_from_each_half():
    problem = Adding(10)
    values, marks = problem.test.inputs.unbind(-1)
    assert (marks.view(-1, 2, 5).sum(-1) == 1).all()
    torch.testing.assert_close(values[marks == 1].view(-1, 2).sum(1), problem.test.targets[:, 0])
    guess = problem.figures(torch.ones(1000, 1), problem.test.targets)["loss"]
    assert guess == pytest.approx(problem.describe([]).chance, rel=0.1)


def test_the_copy_task_asks_for_the_first_symbols_after_the_cue():
    problem = Copy(5)
    inputs, targets = problem.test.inputs, problem.test.targets
    assert inputs[0, 10:].tolist() == [8] * 4 + [9] + [8] * 10
    assert targets[:, 15:].equal(inputs[:, :10]) and (targets[:, :15] == 8).all()
    forgetful = torch.where((targets.flatten() == 8)[:, None] == (torch.arange(9) == 8), 0, -math.inf)
    figures = problem.figures(forgetful, targets.flatten())
    assert figures["loss"] == pytest.approx(problem.describe([]).chance, rel=1e-4)
    assert figures["accuracy"] == pytest.approx(1 / 8, abs=0.02)


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    for problem in (Adding(6), Tensors((torch.randn(50, 3, 2), torch.randn(50)))):
        first, *others, again = (problem.batch(*at, 4).inputs for at in [(0, 1), (0, 12), (1, 1), (0, 1)])
        assert first.equal(again) and not any(map(first.equal, others))


def test_text_is_split_into_three_parts_that_share_nothing():
    text = "".join(f"line {number}\n" for number in range(400))
    for lines in (False, True):
        problem = TextProblem.read([text] if not lines else text.splitlines(), None, None, {"lines": lines})
        parts = [list(part.lines()) for part in (problem.train, problem.valid, problem.test)]
        assert all(parts) and sorted(line for part in parts for line in part) == sorted(text.splitlines())


def test_pairs_are_split_into_three_parts_that_share_nothing():
    problem = PairProblem.read([(f"word {n}", f"Wort {n}") for n in range(200)], None, None, {})
    parts = [part.sources for part in (problem.train, problem.valid, problem.test)]
    assert all(parts) and len({source for part in parts for source in part}) == sum(map(len, parts)) == 200


def test_a_data_set_brings_its_own_test_part(data):
    problem = TextProblem.read("grimm", None, None, {})
    assert problem.test.fingerprint() == read_text("grimm:test").fingerprint()
    assert len(PairProblem.read("multi30k", None, None, {}).test) == 1000


def test_testing_on_the_validation_text_is_pointed_out():
    problem = TextProblem(Text.of(story()), Text.of(story(9, 1)), Text.of(story(9, 1)))
    assert "same as the validation" in problem.describe([problem.settle({"steps": 1})]).cautions[0]


@pytest.mark.parametrize("text", [story(), "床前明月光" * 100])
def test_prompts_and_references_are_neighbours_in_the_test_text(text):
    problem = TextProblem(*[Text.of(text)] * 3, Continuations(count=5, prompt_words=4, words=3))
    assert len(problem.prompts) == 5
    for prompt, reference in zip(problem.prompts, problem.references, strict=True):
        assert prompt + reference in text and 3 in (len(reference.split()), len(reference))


def measured(problem):
    task = problem.task(problem.settle({"hidden": 4, "steps": 1}), resolve("lstm"))
    return task.network.eval(), task.measure(problem.test)


@pytest.mark.parametrize("every_step", [False, True])
@torch.no_grad()
def test_padded_examples_score_as_each_does_alone(every_step):
    x, lengths = torch.randn(300, 5, 2), torch.randint(1, 6, (300,))
    y = torch.randint(3, (300, 5) if every_step else (300,))
    padded = x.masked_fill((torch.arange(5) >= lengths[:, None])[..., None], math.nan)
    network, figures = measured(Tensors(*[(padded.numpy(), y, lengths)] * 3))
    outputs = [
        network.output(network.recurrent(row[None, :n])[0][0]) for row, n in zip(x, lengths, strict=True)
    ]
    if every_step:
        prediction, y = torch.cat(outputs), torch.cat([row[:n] for row, n in zip(y, lengths, strict=True)])
    else:
        prediction = torch.stack([steps[-1] for steps in outputs])
    assert figures["loss"] == pytest.approx(float(F.cross_entropy(prediction, y)), rel=1e-5)
    assert figures["accuracy"] == pytest.approx(float((prediction.argmax(1) == y).float().mean()))


@torch.no_grad()
def test_one_number_for_each_example_is_not_broadcast():
    x, y = torch.randint(4, (20, 3)), np.linspace(0, 1, 20)
    problem = Tensors(*[(x, y)] * 3, loss=lambda prediction, target: (prediction - target).abs().mean())
    network, figures = measured(problem)
    assert figures["loss"] == pytest.approx(np.abs(network(problem.test)[0].numpy()[:, 0] - y).mean())


def test_another_loss_is_other_data():
    part = torch.randn(20, 3, 2), torch.randn(20)
    prints = [Tensors(part, loss=loss).fingerprint() for loss in (F.mse_loss, None, F.l1_loss)]
    assert prints[0] == prints[1] != prints[2]


X, Y = torch.zeros(20, 3, 2), torch.zeros(20)


@pytest.mark.parametrize(
    ("train", "options", "cause"),
    [
        (X, {}, "not a pair"),
        ((["a"], Y), {}, "does not hold tensors"),
        ((X[:, 0], Y), {}, "have the shape"),
        ((X, Y[1:]), {}, "differ in number"),
        ((X / 0, Y), {}, "inputs hold NaN"),
        ((X, Y / 0), {}, "targets hold NaN"),
        ((X, Y, [4] * 20), {}, "from 1 to 3"),
        ((X, X[..., 0]), {}, "every_step"),
        ((X, Y), {"every_step": True}, "not one for each step"),
        ((X, Y.long() - 1), {}, "Number them from 0"),
        ((X[:2], Y[:2]), {}, "too few"),
        ((X, Y), {"test": (X[..., :1], Y)}, "test tensors differ"),
        ((X, Y), {"loss": torch.sub}, "not one number"),
        ((X, Y), {"loss": torch.mm}, "The loss fails"),
    ],
)
def test_unusable_tensors_are_refused_with_the_cause(train, options, cause):
    with pytest.raises(InputError, match=cause):
        Tensors(train, **options)
