"""MkDocs hooks. The site has the repository's layout, so that a link works both there and in a clone."""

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
    "scripts/*/*.py",
    "saferl_dual/tasks/safety_gym/recipes/*.toml",
)
PUBLIC = ("saferl_dual", "saferl_dual.dual", "saferl_dual.supervised", "saferl_dual.stats.pacc")


def reference(name):
    module, parts = import_module(name), [f"# {name}"]
    for each in sorted(module.__all__, key=str.lower):
        if callable(found := getattr(module, each)):
            parts.append(f"::: {found.__module__}.{found.__name__}")
    return "\n\n".join(parts)


def on_files(files, config):
    of_the_theme = [each for each in files if each.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(ROOT).as_posix() for pattern in INCLUDED for path in ROOT.glob(pattern))
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    made = [File.generated(config, f"reference/{name}.md", content=reference(name)) for name in PUBLIC]
    return Files([*of_the_theme, *ours, *made])
