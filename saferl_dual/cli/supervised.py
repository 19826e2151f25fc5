"""The commands of supervised learning. Each returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from saferl_dual.cli.shared import STATUS, aligned, given, harmless
from saferl_dual.files.disk import unused_folder
from saferl_dual.supervised.classification import commands
from saferl_dual.supervised.classification.predict import predict as predict_rows

_FAIRNESS_VERDICTS = {
    "met": "On new rows like these, every group's gap is within {bound:g}.",
    "not_met": "On new rows a group's gap is above {bound:g}. Try --tighten.",
    "undecided": "The test rows do not show whether every gap is within {bound:g} on new rows.",
}
_CLASSIFIER_VERDICTS = {
    "met": "On new rows like these, every requirement holds.",
    "not_met": "On new rows like these, a requirement is broken.",
    "undecided": "The test rows do not show whether every requirement holds on new rows.",
}
_RATE_TITLES = {
    "accuracy": "Accuracy",
    "recall": "Recall",
    "precision": "Precision",
    "false_positive_rate": "False positive rate",
}
Result = Mapping[str, Any]


def classify(arguments: Namespace) -> tuple[str, int]:
    result = commands.classify(_request(commands.ClassifyRequest, arguments), _note)
    _note_model(arguments)
    return _output(arguments, result, _classifier_report), STATUS[result["verdict"]]


def fair(arguments: Namespace) -> tuple[str, int]:
    result = commands.fair(_request(commands.FairRequest, arguments), _note)
    _note_model(arguments)
    return _output(arguments, result, _fairness_report), STATUS[result["verdict"]]


def predict(arguments: Namespace) -> tuple[str, int]:
    rows = predict_rows(arguments.model, arguments.file, arguments.out, _note, arguments.encoding, arguments.decimal)
    return f"Wrote {rows:,} rows to {arguments.out}.", 0


def solve(arguments: Namespace) -> tuple[str, int]:
    # Imported here, so that `fair` does not wait for matplotlib.
    from saferl_dual.supervised.problems.common import SATISFIED
    from saferl_dual.workflows.solve import solve

    out = arguments.out or unused_folder(arguments.config.stem)
    result = solve(arguments.config, out, _note, **given(arguments, "seed"))
    _note(f"The result and its plot are in {out}.")
    text = _output(arguments, result, _solution_report)
    if result["verdict"] == SATISFIED:
        return text, 0
    return text, STATUS[result["verdict"]]


def _note(message: object) -> None:
    print(harmless(str(message)), file=sys.stderr)


def _request(kind: Any, arguments: Namespace) -> Any:
    return kind(**given(arguments, *(field.name for field in fields(kind))))


def _note_model(arguments: Namespace) -> None:
    if arguments.out:
        _note(f"The model is in {arguments.out}.")
    else:
        _note("The model was not saved. For that, give --out DIR.")


def _output(arguments: Namespace, result: Result, report: Callable[[Result], list[str]]) -> str:
    if arguments.json:
        return json.dumps(result, indent=2)
    return "\n".join(report(result))


def _in_words(verdict: str | None) -> str:
    if verdict is None:
        return "nothing to judge"
    return verdict.replace("_", " ")


def _classifier_report(result: Result) -> list[str]:
    lines = [
        f"Trained for {result['objective']} on {result['train']['rows']:,} rows, and tested on "
        f"{result['test']['rows']:,} others at {100 * result['confidence']:g}% confidence."
    ]
    if result["positive"] is not None:
        lines.append(f"The positive class is {result['positive']!r}.")
    lines += ["", _requirements_table(result), "", _rates_table(result), ""]
    lines.append(f"Verdict: {_in_words(result['verdict'])}")
    lines.append(f"  {_CLASSIFIER_VERDICTS[result['verdict']]}")
    if result["calibrated"]:
        lines.append("  The threshold is the last that the test rows certified, in an order that training fixed.")
    if result["test_rows_needed"]:
        lines.append(f"  At these rates, about {result['test_rows_needed']:,} test rows would show it.")
    lines.extend(f"  Warning: {warning}" for warning in result["warnings"])
    return lines


def _requirements_table(result: Result) -> str:
    rows = [["Requirement", "Bound", "Rows", "Before", "After", ""]]
    for before, after in zip(result["before"]["test"]["requirements"], result["test"]["requirements"], strict=True):
        sign = ">=" if after["is_floor"] else "<="
        found = "unknown"
        if after["rows"]:
            found = f"{after['estimate']:.4f} ({after['lower']:.4f} to {after['upper']:.4f})"
        cells = [f"{sign} {after['bound']:g}", f"{after['rows']:,}", _share(before["estimate"]), found]
        rows.append([after["name"], *cells, _in_words(after["verdict"])])
    return aligned(rows)


def _rates_table(result: Result) -> str:
    keys = [key for key in _RATE_TITLES if key in result["test"]]
    rows = [["", *(_RATE_TITLES[key] for key in keys)]]
    for name, rates in [("before, with no requirement", result["before"]["test"]), ("after", result["test"])]:
        rows.append([name, *(_share(rates[key]) for key in keys)])
    return aligned(rows)


def _share(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:.4f}"


def _fairness_report(result: Result) -> list[str]:
    lines = [
        f"Share predicted {result['positive']!r} in the test rows, at {100 * result['confidence']:g}% confidence:",
        "",
        _groups_table(result),
        "",
        _accuracy_table(result),
        "",
        f"Verdict: {_in_words(result['verdict'])}",
        "  " + _FAIRNESS_VERDICTS[result["verdict"]].format(bound=result["bound"]),
    ]
    lines.extend(f"  Warning: {warning}" for warning in result["warnings"])
    return lines


def _groups_table(result: Result) -> str:
    rows = [["Group", "Rows", "Rate before", "Rate after", "Gap after", ""]]
    for before, after in zip(result["before"]["test"]["groups"], result["test"]["groups"], strict=True):
        name = after["group"]
        if after["among"] != "all":
            name += f", true {after['among']}"
        remark = _in_words(after["verdict"])
        if after["too_small"]:
            remark = "too small to judge"
        rate_before = _with_interval(before["rate"], before)
        rate_after = _with_interval(after["rate"], after)
        gap = _with_interval(after["gap"]["estimate"], after["gap"])
        rows.append([name, f"{after['rows']:,}", rate_before, rate_after, gap, remark])
    return aligned(rows)


def _with_interval(estimate: float, interval: Mapping[str, float]) -> str:
    return f"{estimate:.3f} ({interval['lower']:.3f} to {interval['upper']:.3f})"


def _accuracy_table(result: Result) -> str:
    rows = [["", "Train accuracy", "Train gap", "Test accuracy", "Test gap"]]
    for name, model in [("before", result["before"]), ("after", result)]:
        numbers = [model["train"]["accuracy"], model["train"]["gap"], model["test"]["accuracy"], model["test"]["gap"]]
        rows.append([name, *(f"{number:.4f}" for number in numbers)])
    return aligned(rows)


def _solution_report(result: Result) -> list[str]:
    lines = [_training_table(result["constraints"]), ""]
    for key, value in result.items():
        if isinstance(value, float):
            lines.append(f"{key.replace('_', ' ').capitalize()}: {value:.4g}")
    if "held_out" in result:
        lines.extend(_held_out_report(result["held_out"]))
    else:
        lines.append(f"Result: {_in_words(result['verdict'])}")
        lines.append("  That is on the points of training. There is no held-out test, so it says nothing of new ones.")
    infeasible = ", ".join(name for name, status in result["constraints"].items() if status["looks_infeasible"])
    if infeasible:
        lines.append(f"  λ grew without end for {infeasible}. Loosen the bound, set relax above 0, or raise steps.")
    return lines


def _training_table(statuses: Result) -> str:
    rows = [["In training", "Value", "Bound", "Relaxed by", "λ", ""]]
    for name, status in statuses.items():
        if status["satisfied"]:
            remark = "satisfied"
        elif status["looks_infeasible"]:
            remark = "looks infeasible"
        else:
            remark = "not satisfied"
        cells = [_number(status[key]) for key in ("value", "bound", "relaxation", "multiplier")]
        rows.append([name, *cells, remark])
    return aligned(rows)


def _held_out_report(held_out: Result) -> list[str]:
    rows = [["Held out", "Estimate", "At least", "At most", "Bound", ""]]
    for name, test in held_out["constraints"].items():
        cells = [_number(test[key]) for key in ("estimate", "lower", "upper", "bound")]
        rows.append([name, *cells, _in_words(test["verdict"])])
    lines = ["", aligned(rows), "", f"Verdict: {_in_words(held_out['verdict'])}"]
    lines.extend(f"  {reason}" for reason in held_out["reasons"])
    if held_out["verdict"] == "undecided" and not held_out["reasons"]:
        lines.append(
            "  The held-out rows do not show that every bound holds. Aim further inside it, or give more rows."
        )
    return lines


def _number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:.4g}"
