"""A study's results in plain words."""

import math
from collections.abc import Sequence

from gatewright.study.problems.memory import TASKS, MemoryProblem
from gatewright.study.results import Results, Standing, lower_is_better

NAMES = {
    "bits_per_byte": "bits per byte",
    "unknown_rate": "unknown share",
    "cut_rate": "share cut short",
    "bleu": "BLEU",
    "chrf": "chrF",
    "bertscore": "BERTScore F1",
    "bleurt": "BLEURT",
}
_SIZE_TOLERANCE = 0.03
_NEAR_CHANCE = 0.95


def name_of(measure: str) -> str:
    return NAMES.get(measure, measure)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float | None, digits: int = 4, sign: str = "", like: float = 0) -> str:
    """That many significant digits, but all those before the point; or else as many decimals as `like`."""
    if value is None:
        return "-"
    size = abs(like or value)
    if size and not 1e-4 <= size < 1e9:
        return f"{value:{sign}.{digits - 1}e}"
    places = max(0, digits - 1 - math.floor(math.log10(size))) if size else 0
    return f"{value:{sign},.{places}f}"


def confidence(results: Results) -> str:
    return f"{100 * (1 - results.plan.level):g}%"


def headline(results: Results) -> str:
    """The verdict in a sentence or a few."""
    baseline, *others = results.standings

    def having(finding: str) -> list[str]:
        return [standing.label for standing in others if standing.finding == finding]

    sentences = [
        f"{listed(labels)} {'is' if len(labels) == 1 else 'are'} {finding} than {baseline.label}."
        for finding in ("better", "worse")
        if (labels := having(finding))
    ]
    if labels := having("no clear difference"):
        verb = "shows" if len(labels) == 1 else "show"
        sentences.append(f"{listed(labels)} {verb} no clear difference from {baseline.label}.")
    if labels := having("diverged"):
        sentences.append(f"{listed(labels)} diverged.")
    if baseline.diverged:
        sentences.append(f"The baseline, {baseline.label}, diverged, so nothing can be judged against it.")
    elif having("not compared"):
        sentences.append("One seed cannot tell a difference from luck.")
    return " ".join(sentences) or f"{baseline.label} has nothing to be compared with."


def explanation(results: Results, standing: Standing) -> str:
    """One variant's result, as a sentence that follows its label."""
    measure, baseline = name_of(results.plan.subject.measure), results.standings[0]
    if standing.diverged:
        steps = [f"{outcome.steps:,}" for outcome in standing.finals if outcome.diverged]
        return (
            f"diverged with {standing.diverged} of {len(standing.finals)} seeds, after {listed(steps)} steps."
        )
    reached = f"reaches a test {measure} of {number(standing.mean)}"
    if standing is baseline:
        return f"is the baseline. It {reached}."
    if (difference := standing.difference) is not None:
        way = "lower" if difference.mean < 0 else "higher"
        reached += f", which is {number(abs(difference.mean), 3)} {way}"
        reached += "" if difference.excludes_zero else ", but the seeds vary too much to be sure of that"
    pace = (
        f" It trains at {standing.speed / baseline.speed:.2f} times the speed."
        if standing.speed and baseline.speed and len(results.machines) == 1
        else ""
    )
    return f"{reached}.{pace}"


def method(results: Results) -> list[str]:
    """How the trials were made alike, and judged."""
    plan, first = results.plan, results.plan.arms[0]
    sized = (
        "the width that brings it nearest to the parameters of"
        if plan.match == "parameters"
        else "the width of"
    )
    lines = [
        f"Each cell has {sized} {first.label}, and makes {first.settings['steps']:,} updates. "
        f"With one seed, all cells get the same batches in the same order. The seeds are "
        f"{listed([str(seed) for seed in plan.seeds])}."
    ]
    if rates := sorted({trial.rate for trial in results.outcomes if trial.stage == "search"}):
        lines.append(
            f"Each cell tried the learning rates {listed([f'{rate:g}' for rate in rates])}, in whole trials "
            f"with the seed {plan.search_seed}. The rate that validated best was kept."
        )
    lines.append("Only the final trials met the test data: once each, with the weights that validated best.")
    if len(plan.seeds) > 1 and (comparisons := len(plan.arms) - 1):
        shared = f" Bonferroni's correction makes all {comparisons} hold together." if comparisons > 1 else ""
        lines.append(
            f"An interval is Student's {confidence(results)} interval for the differences between "
            f"trials with the same seed.{shared} "
            "It covers the luck of training, on this data and with this budget."
        )
    for arm, cell in zip(plan.arms, plan.request["cells"], strict=True):
        if own := cell["settings"] | cell["decoding"]:
            lines.append(f"As an exception, {arm.label} has {listed([f'{k} {v}' for k, v in own.items()])}.")
    return lines


def cautions(results: Results) -> list[str]:
    """What a reader should know before trusting the verdict."""
    plan, standings = results.plan, results.standings
    found = list(plan.subject.cautions)
    for standing in standings:
        ratio = standing.arm.parameters / plan.arms[0].parameters
        if plan.match == "parameters" and abs(ratio - 1) > _SIZE_TOLERANCE:
            found.append(f"{standing.label} has {ratio:.2f} times the parameters of {plan.arms[0].label}.")
    searches = [[trial.rate for trial in results.trials(arm, "search")] for arm in range(len(standings))]
    for end, word in ((min, "lowest"), (max, "highest")):
        labels = [
            standing.label
            for standing, tried in zip(standings, searches, strict=True)
            if tried and standing.rate == end(tried) and not standing.diverged
        ]
        if labels:
            found.append(
                f"The {word} rate tried was the best for {listed(labels)}. Wider --rates may do better."
            )
    if len(results.machines) > 1:
        found.append("The trials differ in machine, threads or version, so their speeds cannot be compared.")
    chance, means = plan.subject.chance, [s.mean for s in standings if s.mean is not None]
    if chance is not None and means and min(means) > _NEAR_CHANCE * chance:
        found.append(f"No cell clearly beats a model with no memory ({number(chance)}). Give more --steps.")
    if plan.subject.kind in TASKS and 1 < len(plan.seeds) < (wanted := MemoryProblem.default_seeds):
        found.append(f"On this task, fewer than {wanted} seeds too often call equal cells different.")
    if any(cell["built_in"] and cell["name"] == "elstm" for cell in plan.request["cells"]):
        found.append("The paper that proposed elstm was retracted.")
    return found


def direction(measure: str) -> str:
    return "lower is better" if lower_is_better(measure) else "higher is better"


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
