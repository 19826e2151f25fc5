"""The commands of supervised learning. Each returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from saferl_dual.cli.shared import STATUS, aligned, given, harmless
from saferl_dual.files.disk import unused_folder
from saferl_dual.supervised.fairness.command import Request
from saferl_dual.supervised.fairness.command import fair as fit_fair
from saferl_dual.supervised.fairness.predict import predict as predict_rows


def _note(message: object) -> None:
    print(harmless(str(message)), file=sys.stderr)


def _in_words(verdict: str | None) -> str:
    return (verdict or "nothing to judge").replace("_", " ")


def fair(arguments: Namespace) -> tuple[str, int]:
    result = fit_fair(Request(**given(arguments, *(entry.name for entry in fields(Request)))), _note)
    _note(
        f"The model is in {arguments.out}." if arguments.out else "The model was not saved. For that, give --out DIR."
    )
    return json.dumps(result, indent=2) if arguments.json else "\n".join(_fairness(result)), STATUS[result["verdict"]]


def _fairness(result: Mapping[str, Any]) -> Iterator[str]:
    def interval(middle: float, ends: Mapping[str, float]) -> str:
        return f"{middle:.3f} ({ends['lower']:.3f} to {ends['upper']:.3f})"

    rows = [["Group", "Rows", "Rate before", "Rate after", "Gap after", ""]]
    for old, new in zip(result["before"]["test"]["groups"], result["test"]["groups"], strict=True):
        name = new["group"] + ("" if new["among"] == "all" else f", true {new['among']}")
        remark = "too small to judge" if new["too_small"] else new["verdict"].replace("_", " ")
        rates = [interval(old["rate"], old), interval(new["rate"], new), interval(new["gap"]["estimate"], new["gap"])]
        rows.append([name, f"{new['rows']:,}", *rates, remark])
    totals = [
        [name, *(f"{model[part][key]:.4f}" for part in ("train", "test") for key in ("accuracy", "gap"))]
        for name, model in {"before": result["before"], "after": result}.items()
    ]
    yield f"Share predicted {result['positive']!r} in the test rows, at {100 * result['confidence']:g}% confidence:\n"
    yield aligned(rows) + "\n"
    yield aligned([["", "Train accuracy", "Train gap", "Test accuracy", "Test gap"], *totals]) + "\n"
    yield f"Verdict: {_in_words(result['verdict'])}"
    yield {
        "met": "  On new rows like these, every group's gap is within {:g}.",
        "not_met": "  On new rows a group's gap is above {:g}. Try --tighten.",
        "undecided": "  The test rows do not show whether every gap is within {:g} on new rows.",
    }[result["verdict"]].format(result["bound"])
    yield from (f"  Warning: {each}" for each in result["warnings"])


def predict(arguments: Namespace) -> tuple[str, int]:
    rows = predict_rows(arguments.model, arguments.file, arguments.out, _note, arguments.encoding, arguments.decimal)
    return f"Wrote {rows:,} rows to {arguments.out}.", 0


def solve(arguments: Namespace) -> tuple[str, int]:
    # Late, so that `fair` does not wait for matplotlib.
    from saferl_dual.supervised.problems.common import SATISFIED
    from saferl_dual.workflows.solve import solve

    out = arguments.out or unused_folder(arguments.config.stem)
    result = solve(arguments.config, out, _note, **given(arguments, "seed"))
    _note(f"The result and its plot are in {out}.")
    text = json.dumps(result, indent=2) if arguments.json else "\n".join(_solution(result))
    return text, 0 if result["verdict"] == SATISFIED else STATUS[result["verdict"]]


def _solution(result: Mapping[str, Any]) -> Iterator[str]:
    rows = [["In training", "Value", "Bound", "Relaxed by", "λ", ""]]
    for name, each in result["constraints"].items():
        remark = (
            "satisfied" if each["satisfied"] else "looks infeasible" if each["looks_infeasible"] else "not satisfied"
        )
        rows.append([name, *(f"{each[key]:.4g}" for key in ("value", "bound", "relaxation", "multiplier")), remark])
    yield aligned(rows) + "\n"
    yield from (
        f"{key.replace('_', ' ').capitalize()}: {value:.4g}"
        for key, value in result.items()
        if isinstance(value, float)
    )
    if "held_out" in result:
        yield from _held_out(result["held_out"])
    else:
        yield f"Result: {_in_words(result['verdict'])}"
        yield "  That is on the points of training. There is no held-out test, so it says nothing of new ones."
    hopeless = [name for name, each in result["constraints"].items() if each["looks_infeasible"]]
    if hopeless:
        yield f"  λ grew without end for {', '.join(hopeless)}. Loosen the bound, set relax above 0, or raise steps."


def _held_out(found: Mapping[str, Any]) -> Iterator[str]:
    rows = [["Held out", "Estimate", "At least", "At most", "Bound", ""]]
    for name, each in found["constraints"].items():
        numbers = [each[key] for key in ("estimate", "lower", "upper", "bound")]
        cells = ["unknown" if number is None else f"{number:.4g}" for number in numbers]
        rows.append([name, *cells, _in_words(each["verdict"])])
    yield "\n" + aligned(rows) + "\n"
    yield f"Verdict: {_in_words(found['verdict'])}"
    yield from (f"  {reason}" for reason in found["reasons"])
    if found["verdict"] == "undecided" and not found["reasons"]:
        yield "  The held-out rows do not show that every bound holds. Aim further inside it, or give more rows."
