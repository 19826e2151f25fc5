"""Counts the constructs that pack several thoughts into a statement, for each 1,000 statements.

    python -m scripts.density [FILE_OR_FOLDER...]

With no argument it sets this package beside Stable-Baselines3. With arguments it lists each place.
"""

import ast
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

CONSTRUCTS = ("a, b = x, y", "conditional expression", ":=")


def construct_of(node):
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
        return CONSTRUCTS[0]
    if isinstance(node, ast.IfExp):
        return CONSTRUCTS[1]
    if isinstance(node, ast.NamedExpr):
        return CONSTRUCTS[2]
    return None


def nodes_in(path):
    files = [path] if path.is_file() else sorted(path.rglob("*.py"))
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            yield file, node


def density(*paths):
    nodes = [node for path in paths for _, node in nodes_in(path)]
    statements = sum(isinstance(node, ast.stmt) for node in nodes)
    counts = Counter(map(construct_of, nodes))
    return {construct: 1000 * counts[construct] / statements for construct in CONSTRUCTS}


def folder_of(package):
    return Path(find_spec(package).origin).parent


def show(title, rates):
    print(f"{title}: " + ", ".join(f"{rate:.1f} {construct}" for construct, rate in rates.items()))


def main(paths):
    if not paths:
        for package in ("saferl_dual", "stable_baselines3"):
            show(package, density(folder_of(package)))
        return
    for path in paths:
        for file, node in nodes_in(path):
            if construct_of(node):
                print(f"{file}:{node.lineno}: {construct_of(node)}")
    show("For each 1,000 statements", density(*paths))


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]])
