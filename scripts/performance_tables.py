"""The tables of docs/performance.md, each written between its two markers from the files in results/."""

from scripts.pages import SEEDS, fill, read, table
from scripts.result_tables import HEADLINE, MORE_SEEDS, run_name


def ratios(folder):
    bench = read(folder, "bench")
    rates, machine = bench["rates"], bench["machine"]
    rows = [
        [f"`{name}`", f"{rates[f'native_{name}']:,.0f}", f"{rates[peer]:,.0f}", f"{bench['ratios'][name]:,.0f}"]
        for name, peer in [("simulator", "shipped_simulator"), ("training", "stock_training")]
    ]
    where = f"{machine['cores']} cores of an {machine['processor']}, {'with' if machine['bfloat16'] else 'no'} bfloat16"
    return table([where, "saferl_dual, a second", "Peer, a second", "Ratio"], rows)


def command(folder):
    runs = {seed: read(folder, f"train/{run_name(*HEADLINE[0], seed)}") for seed in SEEDS + MORE_SEEDS}
    rows = [
        [seed, f"{run['seconds']:.0f} s", f"{run['stock_rate']:.0f}", f"{run['seconds'] * run['stock_rate']:,.0f}"]
        for seed, run in runs.items()
    ]
    return table(["Seed", "Whole command", "Stock PPO, steps a second", "Its steps in that time"], rows)


def gains(folder):
    rates = read(folder, "performance/gains")
    rows = [[name, f"{rate:,.0f}", f"{rate / min(rates.values()):,.0f}"] for name, rate in rates.items()]
    return table(["", "Decisions a second", "Ratio"], rows)


def breakdown(folder):
    parts = read(folder, "performance/breakdown")["microseconds"]
    rows = [[name, f"{spent:.2f}", f"{spent / sum(parts.values()):.0%}"] for name, spent in parts.items()]
    return table(["Part", "µs for each decision", "Share"], rows)


def checkpoints(folder):
    return f"Checkpoints take {read(folder, 'performance/checkpoints')['share']:.1%} of a whole default run."


def peak(folder):
    found = read(folder, "performance/breakdown")
    update = found["update_flops"]
    rows = [[kind, f"{flops / 1e9:.0f}", f"{update / flops:.0%}"] for kind, flops in found["peak_flops"].items()]
    return table(["Peak in", "GFLOP/s", f"The update's {update / 1e9:.0f} GFLOP/s, as a share"], rows)


def scaling(folder):
    rows = [
        [f"{int(count):,}", f"{one['iteration_seconds']:.3f}", f"{1e6 / one['rate']:.1f}"]
        + [f"{one[key]:,.0f}" for key in ("megabytes", "estimate")]
        for count, one in read(folder, "performance/scaling").items()
    ]
    return table(["Environments", "Seconds for an iteration", "µs for each decision", "Added MB", "Estimated MB"], rows)


def batched(folder):
    rates = read(folder, "performance/batched")
    simulator, learner = rates.pop("simulator"), rates.pop("learner")
    allowed = 1 / (1 / simulator + 1 / learner)
    rows = [["the simulator alone", f"{simulator:,.0f}", ""], ["the learner alone", f"{learner:,.0f}", ""]]
    rows += [[f"both, through {name}", f"{rate:,.0f}", f"{rate / allowed:.0%}"] for name, rate in rates.items()]
    return table(["", "Steps a second", "Of what the two allow"], rows)


def memory(folder):
    peaks = read(folder, "performance/memory")["megabytes"]
    return table(["Parts trained", *peaks], [["Peak MB so far", *peaks.values()]])


def write_tables(folder, page):
    """Only once every file is there."""
    needed = [
        "bench",
        *(f"performance/{part}" for part in ("breakdown", "checkpoints", "gains", "memory", "scaling", "batched")),
    ]
    needed += [f"train/{run_name(*HEADLINE[0], seed)}" for seed in SEEDS + MORE_SEEDS]
    if page.exists() and all(read(folder, name) for name in needed):
        fill(page, folder, ratios, command, gains, breakdown, checkpoints, peak, scaling, batched, memory)
