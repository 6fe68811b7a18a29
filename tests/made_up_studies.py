"""Results with chosen figures, for the tests of statistics and of the report."""

from string import ascii_lowercase

from gatewright.study import Results
from gatewright.study.records import Arm, Outcome, Point, StudyPlan, Subject

MACHINE = {"system": "any", "threads": 1, "gatewright": "0", "torch": "0"}


def made_up(figures, labels=ascii_lowercase, measure="loss", text=None):
    """`figures` has a row for each cell and a column for each seed. None is a trial that diverged."""
    sizes = {"settings": {"hidden": 8, "steps": 2}, "decoding": {}, "parameters": 100, "seconds": 1}
    arms = [Arm(label=label, cell=label, rates=(0.1,), **sizes) for label in labels[: len(figures)]]
    texts = (text,) if text else ()
    plan = StudyPlan(
        request={"cells": [{"name": "lstm", "built_in": True, "settings": {}, "decoding": {}}] * len(arms)},
        arms=arms,
        seeds=list(range(len(figures[0]))),
        search_seed=len(figures[0]),
        match="width",
        level=0.05,
        command=text or "",
        subject=Subject(
            kind="text", title="Made up", facts=(), measure=measure, prompts=texts, references=texts
        ),
    )
    curve = [Point(step=2, seconds=1, loss=1, validation={"loss": 1}, sample=text) for text in texts]
    outcomes = [
        Outcome(
            name=f"{place}-{seed}",
            arm=place,
            stage="final",
            seed=seed,
            rate=0.1,
            steps=2,
            tokens=20,
            seconds=1,
            machine=MACHINE,
            curve=curve,
            **(
                {"status": "diverged"}
                if figure is None
                else {"status": "finished", "test": {measure: figure}, "outputs": texts}
            ),
        )
        for place, row in enumerate(figures)
        for seed, figure in enumerate(row)
    ]
    return Results(plan, tuple(outcomes), {})
