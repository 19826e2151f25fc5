"""MkDocs hooks. The site has the repository's layout, so that a link works both there and in a clone."""

import re
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
INCLUDED = (
    "README.md",
    "CHANGELOG.md",
    "docs/**/*.md",
    "docs/manual.css",
    "results/**/*.md",
    "results/**/*.png",
    "results/**/*.gif",
    "examples/*.*",
    "configs/**/*.toml",
    "scripts/**/*.py",
    "saferl_dual/rl/pacing.py",
    "saferl_dual/tasks/safety_gym/recipes/*.toml",
)
PUBLIC_MODULES = ("saferl_dual", "saferl_dual.dual", "saferl_dual.supervised", "saferl_dual.stats.pacc")


def shown_names():
    """Return the words in the code blocks and the inline code of the user's pages. Only these names are public."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    pages.remove(ROOT / "docs/architecture.md")
    names = set()
    for page in pages:
        for code in re.findall(r"```.*?```|`.*?`", page.read_text(encoding="utf-8"), re.DOTALL):
            names.update(re.findall(r"\w+", code))
    return names


def entry(definition, shown):
    """Return the mkdocstrings directive for a function, or for a class with the members that the docs show."""
    members = set(dir(definition)) | set(getattr(definition, "__annotations__", {}))
    public_members = sorted(name for name in members & shown if not name.startswith("_"))
    pattern = "|".join(public_members)
    return f"::: {definition.__module__}.{definition.__name__}\n    options:\n      filters: ['^({pattern})$']"


def reference(module_name):
    module = import_module(module_name)
    shown = shown_names()
    parts = [f"# {module_name}"]
    for name in sorted(module.__all__, key=str.lower):
        definition = getattr(module, name)
        if name in shown and callable(definition):
            parts.append(entry(definition, shown))
    return "\n\n".join(parts)


def on_files(files, config):
    site_files = [file for file in files if file.src_dir != config.docs_dir]
    for pattern in INCLUDED:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            site_files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    for module_name in PUBLIC_MODULES:
        site_files.append(File.generated(config, f"reference/{module_name}.md", content=reference(module_name)))
    return Files(site_files)
