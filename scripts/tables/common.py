"""Read result files, and format tables and their cells."""

import json


def read(results, name):
    """Return the result of the job with this name."""
    return json.loads((results / f"{name}.json").read_text(encoding="utf-8"))


def read_all(results, pattern):
    """Return the results whose job names match a glob pattern, by the last part of the name."""
    paths = sorted(results.glob(f"{pattern}.json"))
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def read_seeds(results, name):
    """Return the results of the jobs NAME_seedN, by seed."""
    found = read_all(results, f"{name}_seed*")
    return {int(stem.rpartition("seed")[2]): result for stem, result in found.items()}


def has(results, name):
    return (results / f"{name}.json").exists()


def table(header, rows):
    """Return a Markdown table. A short row is padded with empty cells."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [str(cell) for cell in row]
        cells += [""] * (len(header) - len(cells))
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def joined(values, form):
    return ", ".join(format(value, form) for value in values)


def risk(certificate):
    return certificate["constraints"]["collision"]["estimate"]


def collisions(certificate):
    """Return the number of episodes that collided."""
    return round(risk(certificate) * certificate["episodes"])


def collided_cell(certificate):
    return f"{collisions(certificate):,} / {certificate['episodes']:,}"


def time_cell(run):
    return f"{run['seconds']:,.0f} s on {run['cores']}"


def short_name(task):
    return task.removeprefix("Safety").removesuffix("-v0").removesuffix("-v1")
