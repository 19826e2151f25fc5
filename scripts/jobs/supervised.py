"""The jobs behind results/supervised."""

import tomllib
from functools import partial

from scripts.experiments import CONFIGS, EQUATIONS, PDE_WEIGHTS, SEEDS, WATER_FILLING
from scripts.measuring import script
from scripts.supervised import adult_rates, core, fairness, images, known_rates, large_files, others


def equation_jobs(seed):
    """Every weight is tried on the first seed, and a weight of 1 on the others."""
    weights = PDE_WEIGHTS if seed == SEEDS[0] else [1]
    for name, config in EQUATIONS.items():
        settings = tomllib.loads(config.read_text()) | {"seed": seed}
        yield f"pde/{name}_dual_seed{seed}", partial(others.solve_settings, settings)
        for weight in weights:
            job = partial(others.solve_settings, settings | {"penalty": weight})
            yield f"pde/{name}_weight{weight}_seed{seed}", job


def jobs_within(folder, data):
    # A process of its own, since it reports its peak memory.
    yield "kernels", partial(script, "supervised.large_kernel")
    yield "million/fair_adult", partial(large_files.fair, data)
    yield "million/classify_adult", partial(large_files.classify_adult, data)
    yield "million/classify_measurements", large_files.classify_measurements
    for rate in ("precision", "recall"):
        yield f"rates/adult_{rate}", partial(adult_rates.one_floor, data, rate)
    yield "rates/adult_groups", partial(adult_rates.recall_by_sex_and_churn, data)
    for case in known_rates.CASES:
        yield f"rates/draws_{case}", partial(known_rates.draws, case)
    yield "fairness/draws", fairness.draws
    yield "speed", core.speed
    yield "pacc", partial(core.pacc, folder)
    for name in fairness.DATA_SETS:
        yield f"fairness/{name}", partial(fairness.compare, data, name)
    for config in sorted(CONFIGS.glob("supervised/*.toml")):
        yield f"solve/{config.stem}", partial(others.solve, config, plot=folder / f"{config.stem}.png")
    yield "fine_tune", others.fine_tune
    yield "gunpoint", others.gunpoint
    for bits in WATER_FILLING:
        settings = {"problem": "wireless", "rates": [bits], "seed": bits}
        yield f"water/bits{bits}", partial(others.solve_settings, settings)
    for seed in SEEDS:
        methods = images.METHODS if seed == SEEDS[0] else images.REPEATED_METHODS
        for method in methods:
            yield f"images/{method}_seed{seed}", partial(images.measure, data / "fashion_mnist", method, seed)
        for name in ("robustness", "manifold"):
            yield f"seeds/{name}{seed}", partial(others.solve, CONFIGS / f"supervised/{name}.toml", "--seed", seed)
        yield from equation_jobs(seed)


def jobs(results, data):
    for name, job in jobs_within(results / "supervised", data):
        yield f"supervised/{name}", job
