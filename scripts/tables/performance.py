"""The tables of docs/performance.md."""

from scripts.experiments import DELTA, HEADLINE_TASK
from scripts.tables.common import read, read_seeds, table


def ratios(results):
    bench = read(results, "bench")
    rates = bench["rates"]
    rows = []
    for name, peer in [("simulator", "shipped_simulator"), ("training", "stock_training")]:
        ours = rates[f"native_{name}"]
        rows.append([f"`{name}`", f"{ours:,.0f}", f"{rates[peer]:,.0f}", f"{bench['ratios'][name]:,.0f}"])
    machine = bench["machine"]
    hardware = f"{machine['cores']} cores of an {machine['processor']}"
    return table([hardware, "saferl_dual, a second", "Peer, a second", "Ratio"], rows)


def command(results):
    rows = []
    for seed, run in read_seeds(results, f"train/{HEADLINE_TASK}_delta{DELTA}").items():
        stock_steps = run["seconds"] * run["stock_rate"]
        rows.append([seed, f"{run['seconds']:.0f} s", f"{run['stock_rate']:.0f}", f"{stock_steps:,.0f}"])
    return table(["Seed", "Whole command", "Stock PPO, steps a second", "Its steps in that time"], rows)


def gains(results):
    rates = read(results, "performance/gains")
    slowest = min(rates.values())
    rows = [[name, f"{rate:,.0f}", f"{rate / slowest:,.0f}"] for name, rate in rates.items()]
    return table(["", "Decisions a second", "Ratio"], rows)


def breakdown(results):
    parts = read(results, "performance/breakdown")["microseconds"]
    total = sum(parts.values())
    rows = [[name, f"{spent:.2f}", f"{spent / total:.0%}"] for name, spent in parts.items()]
    return table(["Part", "µs for each decision", "Share"], rows)


def checkpoints(results):
    share = read(results, "performance/checkpoints")["share"]
    return table(["", "Share of a whole run"], [["writing checkpoints", f"{share:.1%}"]])


def peak(results):
    measured = read(results, "performance/breakdown")
    update = measured["update_flops"]
    rows = [[dtype, f"{flops / 1e9:.0f}", f"{update / flops:.0%}"] for dtype, flops in measured["peak_flops"].items()]
    return table(["Peak in", "GFLOP/s", f"The update's {update / 1e9:.0f} GFLOP/s, as a share"], rows)


def scaling(results):
    rows = []
    for count, measured in read(results, "performance/scaling").items():
        times = [f"{measured['iteration_seconds']:.3f}", f"{1e6 / measured['rate']:.1f}"]
        megabytes = [f"{measured['megabytes']:,.0f}", f"{measured['estimate']:,.0f}"]
        rows.append([f"{int(count):,}", *times, *megabytes])
    return table(["Environments", "Seconds for an iteration", "µs for each decision", "Added MB", "Estimated MB"], rows)


def batched(results):
    rates = read(results, "performance/batched")
    simulator = rates.pop("simulator")
    learner = rates.pop("learner")
    allowed = 1 / (1 / simulator + 1 / learner)
    rows = [["the simulator alone", f"{simulator:,.0f}"], ["the learner alone", f"{learner:,.0f}"]]
    for interface, rate in rates.items():
        rows.append([f"both, through {interface}", f"{rate:,.0f}", f"{rate / allowed:.0%}"])
    return table(["", "Steps a second", "Of what the two allow"], rows)


def single(results):
    rows = []
    for task, rates in read(results, "performance/single").items():
        times = [f"{1e6 / rates[name]:,.0f}" for name in ("ours", "stock", "stock_with_our_sizes")]
        rows.append([task, *times, f"{rates['stock'] / rates['ours']:.2f}"])
    header = ["µs for each step", "`LagrangianPPO`", "Stock PPO", "Stock PPO with our sizes", "Ours over stock PPO"]
    return table(header, rows)


def memory(results):
    peaks = read(results, "performance/memory")["megabytes"]
    return table(["Parts trained", *peaks], [["Peak MB so far", *peaks.values()]])
