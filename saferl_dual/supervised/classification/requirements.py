"""A requirement on a classifier, parsed from text such as "recall >= 0.95 for each group"."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from saferl_dual.dual.rates import RATES
from saferl_dual.errors import InputError

# For each criterion of fairness, the rates in which a group is compared with everyone.
CRITERIA = {
    "demographic_parity": ("positive_rate",),
    "equal_opportunity": ("recall",),
    "equalized_odds": ("recall", "false_positive_rate"),
}
MAX_REQUIREMENTS = 16
_MAX_LENGTH = 500
_SYNONYMS = {
    "sensitivity": "recall",
    "tpr": "recall",
    "true_positive_rate": "recall",
    "ppv": "precision",
    "fpr": "false_positive_rate",
    "rate_of_positives": "positive_rate",
    "selection_rate": "positive_rate",
}
_FORMS = f"""A requirement has one of these forms:
  RATE >= BOUND    or    RATE <= BOUND    such as "recall >= 0.95" or "churn <= 5%"
  CRITERION <= BOUND                      such as "demographic_parity <= 0.05"
RATE is one of: {", ".join(RATES)}.
CRITERION is one of: {", ".join(CRITERIA)}.
Either may be followed by "for each class" or "for class NAME", and a rate by "for each group" or "for group NAME"."""

_SCOPE_START = r"(?:and )?(?:for|in|of|and) (?:(?:each|every) (?:class|group)\b|(?:class|group) )"
_SCOPE = re.compile(
    rf"(?:and )?(?:for|in|of|and) (?:(?:each|every) (?P<each>class|group)|(?P<kind>class|group) (?P<name>.+?))"
    rf"(?: (?={_SCOPE_START})|$)",
    re.IGNORECASE,
)
_REQUIREMENT = re.compile(
    rf"(?P<name>[a-z_ -]+?)(?: (?P<before>{_SCOPE_START}.*?))? ?(?P<sign>>=?|<=?|≥|≤) ?"
    rf"(?P<number>(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e-?\d+)?) ?(?P<percent>%)?(?: (?P<after>{_SCOPE_START}.*))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Scope:
    """The classes or the groups that a requirement is about: each of them, the one with this name, or none."""

    is_each: bool = False
    name: str | None = None

    def __bool__(self) -> bool:
        return self.is_each or self.name is not None

    def in_words(self, kind: str) -> str:
        if self.is_each:
            return f" for each {kind}"
        if self.name is not None:
            return f" for {kind} {self.name}"
        return ""


@dataclass(frozen=True)
class Requirement:
    """A floor or a ceiling on a rate, or a ceiling on the gaps of a criterion of fairness."""

    name: str
    bound: float
    is_floor: bool = False
    classes: Scope = Scope()
    groups: Scope = Scope()

    @property
    def is_fairness(self) -> bool:
        return self.name in CRITERIA

    @property
    def needs_groups(self) -> bool:
        return self.is_fairness or bool(self.groups)

    @property
    def sign(self) -> str:
        return ">=" if self.is_floor else "<="

    def __str__(self) -> str:
        return f"{self.name} {self.sign} {self.bound:g}{self.classes.in_words('class')}{self.groups.in_words('group')}"


def parse_all(texts: str | Iterable[str]) -> list[Requirement]:
    """Parse one requirement or several. One that is repeated counts once."""
    if isinstance(texts, str):
        texts = [texts]
    if not isinstance(texts, Iterable):
        raise _refusal(texts, "Give a list of texts.")
    requirements = list(dict.fromkeys(parse(text) for text in texts))
    if len(requirements) > MAX_REQUIREMENTS:
        raise InputError(
            f'There are {len(requirements)} requirements, and the limit is {MAX_REQUIREMENTS}. Use "for each class" '
            'or "for each group".'
        )
    return requirements


def parse(text: str) -> Requirement:
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise _refusal(text, f"It must be a text of up to {_MAX_LENGTH} characters.")
    match = _REQUIREMENT.fullmatch(" ".join(text.split()))
    if match is None:
        raise _refusal(text, "It does not have a known form.")
    scopes = _scopes(text, " ".join(filter(None, [match["before"], match["after"]])))
    requirement = Requirement(
        name=_known_name(text, match["name"]),
        bound=_bound(text, match["number"], is_percent=bool(match["percent"])),
        is_floor=match["sign"][0] in ">≥",
        classes=scopes.get("class", Scope()),
        groups=scopes.get("group", Scope()),
    )
    if requirement.is_fairness and (requirement.is_floor or requirement.groups.name is not None):
        raise _refusal(text, "A criterion of fairness has a ceiling, which holds for every group.")
    return requirement


def _known_name(text: str, written: str) -> str:
    name = re.sub("[ -]", "_", written.strip().lower())
    if name.removesuffix("_gap") in CRITERIA:
        return name.removesuffix("_gap")
    name = _SYNONYMS.get(name, name)
    if name in RATES:
        return name
    cause = f"{written.strip()!r} is not a known rate."
    for nearest in get_close_matches(name, [*RATES, *CRITERIA], n=1, cutoff=0.85):
        cause += f" Did you mean {nearest!r}?"
    raise _refusal(text, cause)


def _bound(text: str, number: str, is_percent: bool) -> float:
    bound = float(number.replace(",", "."))
    if is_percent:
        bound = round(bound / 100, 15)
    if not 0 < bound < 1:
        raise _refusal(text, "Its bound must be strictly between 0 and 1, such as 0.95 or 95%.")
    return bound


def _scopes(text: str, words: str) -> dict[str, Scope]:
    """Return the scopes in these words, under "class" and "group"."""
    scopes = {}
    while words:
        match = _SCOPE.match(words)
        if match is None:
            raise _refusal(text, f"{words!r} is not a known scope.")
        kind = (match["each"] or match["kind"]).lower()
        if kind in scopes:
            raise _refusal(text, f"It names a {kind} twice. Write a requirement for each.")
        if match["each"]:
            scopes[kind] = Scope(is_each=True)
        else:
            scopes[kind] = Scope(name=match["name"].strip("\"'"))
        words = words[match.end() :]
    return scopes


def _refusal(text: object, cause: str) -> InputError:
    return InputError(f"Cannot read the requirement {str(text)[:80]!r}. {cause}\n{_FORMS}")
