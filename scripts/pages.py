"""What the scripts that write pages share."""

import json
import re

SEEDS = (1, 2, 3)


def read(folder, name):
    path = folder / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def by_seed(folder, name):
    """Each seed that has been run, with its result."""
    paths = sorted(folder.glob(f"{name}_seed*.json"))
    return [(path.stem.rpartition("seed")[2], json.loads(path.read_text())) for path in paths]


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def fill(page, folder, *parts):
    """What each function gives stands between <!-- its name --> and <!-- end -->."""
    text = page.read_text()
    for make in parts:
        between = rf"(?<=<!-- {make.__name__} -->\n).*?(?=<!-- end -->)"
        text, found = re.subn(between, make(folder) + "\n", text, count=1, flags=re.S)
        if not found:
            raise LookupError(f"{page} has no <!-- {make.__name__} -->.")
    page.write_text(text)
