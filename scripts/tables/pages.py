"""Fill in the tables of the Markdown pages.

A table stands between `<!-- MODULE.FUNCTION -->` and `<!-- end -->`, where the module is one of this package.
"""

import re
from importlib import import_module

MARKED_TABLE = re.compile(r"<!-- (?P<module>\w+)\.(?P<function>\w+) -->\n.*?<!-- end -->", re.DOTALL)


def with_tables(results):
    """Return the pages that have a marked table: in the results folder, and in the README and docs/ beside it."""
    root = results.parent
    candidates = [*root.glob("README.md"), *root.glob("docs/**/*.md"), *results.glob("**/*.md")]
    return sorted(page for page in candidates if MARKED_TABLE.search(page.read_text(encoding="utf-8")))


def filled(page, results):
    """Return the page's text, with each marked table made from the results."""

    def replacement(match):
        module = import_module(f"scripts.tables.{match['module']}")
        make_table = getattr(module, match["function"])
        return f"<!-- {match['module']}.{match['function']} -->\n{make_table(results)}\n<!-- end -->"

    return MARKED_TABLE.sub(replacement, page.read_text(encoding="utf-8"))
