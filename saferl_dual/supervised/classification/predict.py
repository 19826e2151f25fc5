"""The model that `classify` and `fair` save, and `predict`. Opening one executes nothing."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

from saferl_dual.errors import InputError, check_format
from saferl_dual.files.archive import pack_tree, read_tree
from saferl_dual.files.disk import check_new, reading, write_new, write_output
from saferl_dual.files.tables.reading import read_table, to_csv
from saferl_dual.supervised.classification.network import Layers, Threshold, classes_of, scores_of
from saferl_dual.supervised.features import Columns, Feature, Note, encode

MODEL = "model.safetensors"
PREDICTION = "prediction"
# Format 1 is the same, and has only two classes.
_MODEL_FORMAT = 2


@dataclass(frozen=True)
class Scorer:
    """A classifier with the encoding of its features. Of two classes, a score above the threshold gives the second."""

    features: Sequence[Feature]
    classes: Sequence[str]
    layers: Layers
    threshold: Threshold

    def save(self, folder: Path) -> None:
        write_output(folder / MODEL, pack_tree({"format": _MODEL_FORMAT, **asdict(self)}))

    @classmethod
    def open(cls, folder: Path) -> "Scorer":
        if not (folder / MODEL).is_file():
            raise InputError(f"{folder} has no {MODEL}. Give the folder that `classify --out` or `fair --out` wrote.")
        with reading(folder / MODEL) as path:
            stored = read_tree(path)
            check_format(path, stored.pop("format"), _MODEL_FORMAT)
            stored["features"] = [Feature(**each) for each in stored["features"]]
            return cls(**stored)


def predict(
    folder: Path, file: Path, target: Path, on_note: Note, encoding: str | None = None, decimal: str | None = None
) -> int:
    """Write the file's rows with one more column, and return how many they are."""
    scorer = Scorer.open(folder)
    check_new(target)
    table = read_table(file, [each.column for each in scorer.features], encoding, decimal)
    if table.has(PREDICTION):
        raise InputError(f"{file} has a column {PREDICTION!r} already. Rename or remove it.")
    scores = scores_of(encode(Columns(table), scorer.features, on_note), scorer.layers)
    labels = classes_of(scores, scorer.threshold).tolist()
    header = [*table.names, PREDICTION]
    rows = ((*row, scorer.classes[label]) for row, label in zip(table.rows(), labels, strict=True))
    write_new(target, to_csv(chain([header], rows), table))
    return len(table)
