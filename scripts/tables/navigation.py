"""The tables of results/navigation/README.md."""

from scripts.experiments import NAV2_MAPS, NAVIGATION_DELTAS
from scripts.tables.common import collided_cell, has, read, read_seeds, table, time_cell

TITLES = {"barn": "BARN", "people": "depot with ten people", "rooms": "generated floors"}
CERTIFICATE_COLUMNS = ["Arrived", "Collided", "Verdict", "Seconds to arrive", "Jitter"]


def certificate_cells(certificate):
    # The estimate of `arrival` is the chance of not arriving.
    arrived = 1 - certificate["constraints"]["arrival"]["estimate"]
    measures = certificate["measures"]
    return [
        f"{arrived:.1%}",
        collided_cell(certificate),
        certificate["verdict"],
        f"{measures['seconds_to_arrive']:.1f}",
        f"{measures['speed_jitter']:.3f}, {measures['turn_jitter']:.2f}",
    ]


def tasks(results):
    rows = []
    for name, delta in NAVIGATION_DELTAS.items():
        title = f"{TITLES.get(name, name)}, δ = {delta}"
        for seed, run in read_seeds(results, f"navigation/{name}").items():
            # BARN is judged on the worlds that were kept out of training.
            certificate = run.get("unseen", run)
            rows.append([title, seed, *certificate_cells(certificate), time_cell(run), f"{run['stock_steps']:,.0f}"])
            title = ""
        if has(results, f"navigation/{name}_window"):
            rows.append([title, "dynamic window", *certificate_cells(read(results, f"navigation/{name}_window"))])
    return table(["Task", "Seed", *CERTIFICATE_COLUMNS, "Time on cores", "Stock steps"], rows)


def in_irsim(results):
    rows = [
        [seed, run["episodes"], run["arrived"], run["collided"], run["timed_out"]]
        for seed, run in read_seeds(results, "navigation/irsim").items()
    ]
    return table(["Seed", "Episodes", "Arrived", "Collided", "Timed out"], rows)


def transfer(results):
    rows = []
    for name in NAV2_MAPS:
        for seed, run in read_seeds(results, "navigation/rooms").items():
            rows.append([name, seed, *certificate_cells(run[name])])
    return table(["Map", "Seed", *CERTIFICATE_COLUMNS], rows)


def speed(results):
    rates = read(results, "navigation/rates")
    row = [f"{rates['native']:,.0f}", f"{rates['irsim']:,.0f}", f"{rates['native'] / rates['irsim']:,.0f}"]
    return table(["Native", "ir-sim", "Ratio"], [row])
