"""The flags of the commands of supervised learning."""

from pathlib import Path

from saferl_dual.cli.arguments.common import add_json
from saferl_dual.cli.arguments.parser import Parser, whole_number, whole_numbers

_CRITERIA = ("demographic_parity", "equal_opportunity", "equalized_odds")


def add_classify(parser: Parser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.csv")
    parser.add_argument("--label", required=True, metavar="COLUMN", help="what to predict")
    parser.add_argument(
        "--require",
        required=True,
        action="append",
        metavar="REQUIREMENT",
        help='in quotes, such as "recall >= 0.95" or "precision >= 0.8 for each group"; may be repeated',
    )
    parser.add_argument("--group", action="append", metavar="COLUMN", help="defines the groups; may be repeated")
    parser.add_argument("--previous", metavar="COLUMN", help="an older model's predictions, for churn")
    parser.add_choice(
        "--objective", "auto", "accuracy", help="default: auto, the fewest errors of the kind that is not limited"
    )
    parser.add_argument("--no-tighten", action="store_true", help="aim at the bounds, with no room for the test")
    parser.add_argument("--no-calibrate", action="store_true", help="do not let the test rows choose the threshold")
    _add_classifier_flags(parser)


def add_fair(parser: Parser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.csv")
    parser.add_argument("--label", required=True, metavar="COLUMN", help="what to predict; it has two classes")
    parser.add_argument("--group", required=True, action="append", metavar="COLUMN", help="may be repeated")
    parser.add_argument(
        "--bound", required=True, type=float, metavar="C", help="on |a group's rate − the overall rate|"
    )
    parser.add_choice("--criterion", *_CRITERIA, help="among which rows the rates are compared (default: the first)")
    parser.add_argument("--tighten", action="store_true", help="aim lower, so that the bound holds on new rows")
    _add_classifier_flags(parser)


def _add_classifier_flags(parser: Parser) -> None:
    parser.add_argument("--test", type=Path, metavar="FILE.csv", help="default: 30%% of the rows")
    parser.add_argument("--drop", action="append", metavar="COLUMN", help="not used as a feature; may be repeated")
    parser.add_argument("--positive", metavar="CLASS", help="default: of two, the larger number or the later word")
    parser.add_argument("--intersect", action="store_true", help="each combination of the groups is a group too")
    parser.add_argument("--merge-rare", type=whole_number, metavar="ROWS", help="groups with fewer rows become one")
    parser.add_argument("--hide-group", action="store_true", help="keep the group columns out of the features")
    parser.add_argument("--hidden", type=whole_numbers, metavar="W,W,...", help="hidden layers (default: linear)")
    parser.add_argument("--confidence", type=float, help="default: 0.95")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder for the model")
    _add_csv_flags(parser)
    parser.add_argument("--seed", type=whole_number, help="default: 0")
    add_json(parser)


def add_predict(parser: Parser) -> None:
    parser.add_argument("model", type=Path, metavar="DIR")
    parser.add_argument("file", type=Path, metavar="FILE.csv")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv", help="a file that does not exist yet")
    _add_csv_flags(parser)


def add_solve(parser: Parser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG.toml")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: one under runs/)")
    parser.add_argument("--seed", type=whole_number, help="default: 0")
    add_json(parser)


def _add_csv_flags(parser: Parser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="such as cp1251 (default: UTF-8, UTF-16 or cp1252)")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , where the file cannot tell")
