"""Make the files in results/supervised, skipping those that exist, and write its README.

    python -m scripts.supervised_results results/supervised DATA IMAGES [PATTERN]

DATA holds compas.csv and adult.csv.gz, and IMAGES the IDX files of Fashion-MNIST. PATTERN is a regular expression for
the names of the jobs to run. Peak memory means something only for the first job of a call.
"""

import sys
import tomllib
from functools import partial
from pathlib import Path

from scripts.measuring import run_missing
from scripts.supervised import core, fairness, images, others
from scripts.supervised.tables import CONFIGS, EQUATIONS, PDE_WEIGHTS, SEEDS, write_readme


def jobs(folder, data, pictures):
    yield "kernels", others.large_kernel
    yield "fairness/million", partial(fairness.million_rows, data)
    yield "fairness/draws", fairness.draws
    yield "speed", core.speed
    yield "pacc", partial(core.pacc, folder)
    for name in fairness.SETS:
        yield f"fairness/{name}", partial(fairness.compare, data, name)
    for config in CONFIGS:
        yield f"solve/{config.stem}", partial(others.solved, config, folder / f"{config.stem}.png")
    yield "fine_tune", others.fine_tuned
    yield "gunpoint", others.gunpoint
    for seed in SEEDS:
        for method in images.METHODS if seed == SEEDS[0] else images.REPEATED:
            yield f"images/{method}_seed{seed}", partial(images.measure, pictures, method, seed)
        for name in ("robustness", "manifold"):
            yield f"seeds/{name}{seed}", partial(others.solved, CONFIGS[0].with_stem(name), None, "--seed", seed)
        yield f"water/bits{seed}", partial(others.solved, {"problem": "wireless", "rates": [seed], "seed": seed})
        for name, config in EQUATIONS.items():
            settings = tomllib.loads(config.read_text()) | {"seed": seed}
            yield f"pde/{name}_dual_seed{seed}", partial(others.solved, settings)
            for weight in PDE_WEIGHTS if seed == SEEDS[0] else [1]:
                yield f"pde/{name}_weight{weight}_seed{seed}", partial(others.solved, settings | {"penalty": weight})


def main(folder, data, pictures, pattern=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    run_missing(Path(folder), jobs(Path(folder), Path(data), Path(pictures)), pattern)
    write_readme(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:]) if 4 <= len(sys.argv) <= 5 else sys.exit(__doc__)
