"""The installed `gatewright` command, with its budget cut down."""

import runpy
import sys
from pathlib import Path

BUDGETS = {"minutes": 0.005, "epochs": 1, "steps": 4}


def cut_down(command, given, wording):
    """The options that override those `given`. An example keeps its kind of budget."""
    options = {}
    if command in ("train", "train_translator", "compare") and "resume" not in given:
        options = {name: value for name, value in BUDGETS.items() if name in given} or {"steps": 4}
    options |= {"demo": {"minutes": 0.1}, "compare": {"seeds": 2}, "reproduce": {"quick": True}}.get(
        command, {}
    )
    if command == "score" and "bertscore" in wording:
        options |= {"bertscore_model": "tiny-bert", "layer": 1}
    return options


def stay_offline():
    def refuse(event, values):
        if event in ("socket.getaddrinfo", "socket.connect"):
            raise SystemExit("The example would use the network. Mark it as not run.")

    sys.addaudithook(refuse)


if __name__ == "__main__":
    stay_offline()
    given = {word[2:].partition("=")[0] for word in sys.argv if word.startswith("--")}
    for name, value in cut_down(sys.argv[1].replace("-", "_"), given, " ".join(sys.argv)).items():
        sys.argv.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    runpy.run_path(str(Path(sys.executable).with_name("gatewright")), run_name="__main__")
