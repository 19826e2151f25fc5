import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from saferl_dual.envs.own_environment import GymnasiumEngine
from saferl_dual.errors import InputError, WorkerError
from saferl_dual.runs.loading import load_config
from saferl_dual.tasks.safety_gym.engines import MujocoEngine
from saferl_dual.workflows import jobs
from saferl_dual.workflows.frontier import _plan
from saferl_dual.workflows.jobs import Workers
from tests.conftest import REFERENCE, ROOT
from tests.navigation.worlds import room, write_map

# Only `tests.toys` would be found on a cluster, and that by luck.
OWN_MODULE = """
import os, pathlib, signal
from tests.toys import Corridor

def make():
    lost = pathlib.Path({marker!r})
    if os.environ.get("_SAFERL_DUAL_CORES") and not lost.exists():
        lost.touch()
        os.kill(os.getppid(), signal.SIGKILL)
    return Corridor()
"""
SINKING_MODULE = """
import os, pathlib, signal
from tests.toys import Corridor

def make():
    if os.environ.get("NODE", "0") != "0":
        for group in (int(pathlib.Path({record!r}).read_text()), os.getpgid(0)):
            os.killpg(group, signal.SIGKILL)
    return Corridor()
"""


def dies(times, counter):
    with counter.open("a") as file:
        file.write("x")
    if len(counter.read_text()) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "done"


@pytest.mark.slow
def test_a_job_that_is_always_lost_ends_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_ATTEMPTS", 2)
    with pytest.raises(WorkerError, match="doomed was lost 2 times"):
        list(Workers().run({"doomed": partial(dies, 9, tmp_path / "count")}, "", print))
    assert (tmp_path / "count").read_text() == "xx"


@pytest.fixture
def losing_config(tmp_path, monkeypatch):
    """The first job to make this environment is killed."""
    (tmp_path / "losing.py").write_text(OWN_MODULE.format(marker=str(tmp_path / "lost")))
    (tmp_path / "losing.toml").write_text('task = "losing:make"\nsteps = 2000\ncertificate.validation_episodes = 20')
    monkeypatch.chdir(tmp_path)
    yield "losing.toml"
    sys.modules.pop("losing", None)


@pytest.mark.slow
def test_a_frontier_trains_a_run_once(cli, tmp_path):
    words = ["frontier", "tests.toys:Corridor", "--deltas", 0.5, "--seeds", 1, "--out", tmp_path, "--json"]
    words += ["--set", "certificate.validation_episodes=20", "--set", "ppo.n_envs=2", "--steps"]
    _, out, err = cli(*words, 100)
    assert "Finished already: 0" in err
    [point] = json.loads(out)["points"]
    certificate = json.loads((tmp_path / point["run"] / "certificate.json").read_text())
    assert (point["delta"], point["upper"]) == (0.5, certificate["constraints"]["collision"]["upper"])

    _, again, err = cli(*words, 100)
    assert (again, "Finished already: 1" in err) == (out, True)
    status, _, err = cli(*words, 200)
    assert (status, "another steps" in err) == (2, True)


@pytest.mark.slow
def test_a_frontier_retries_what_is_lost_and_skips_what_is_finished(cli, losing_config, tmp_path):
    words = ["frontier", losing_config, "--seeds", 1, "--out", "out", "--json", "--deltas", 0.5]
    status, out, err = cli(*words)
    assert (status, "was lost" in err) == (0, True), err
    [point] = json.loads(out)["points"]
    certificate = json.loads((tmp_path / "out" / point["run"] / "certificate.json").read_text())
    assert (point["delta"], point["upper"]) == (0.5, certificate["constraints"]["collision"]["upper"])
    assert Image.open(tmp_path / "out/frontier.png").width > 500

    written = (tmp_path / "out" / point["run"] / "run.json").stat().st_mtime_ns
    _, out, err = cli(*words, "--penalties", 0)
    assert "Finished already: 1" in err
    assert [each["penalty"] for each in json.loads(out)["points"]] == [None, 0]
    assert (tmp_path / "out" / point["run"] / "run.json").stat().st_mtime_ns == written
    status, _, err = cli(*words, "--steps", 3000)
    assert (status, "another steps" in err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --deltas"),
        (["--deltas", "0.2,5"], "strictly between 0 and 1"),
        (["--deltas", "0.2;0.1"], "--deltas"),
        (["--deltas", "0.2", "--seeds", 0], "--seeds"),
        (["--deltas", "0.2,0.1", "--seeds", 600], "at most 1,000 runs"),
        (["--deltas", "0.2", "--jobs", 0], "--jobs"),
    ],
)
def test_a_bad_frontier_is_refused_before_it_begins(cli, tmp_path, flags, message):
    status, _, err = cli("frontier", "SafetyPointGoal1-v0", *flags, "--out", tmp_path / "out")
    assert (status, message in err, (tmp_path / "out").exists()) == (2, True, False), err


def test_a_spread_evaluation_runs_the_same_episodes_and_keeps_them(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(MujocoEngine, "traits", MujocoEngine.traits._replace(episodes_a_minute=1))
    words = ["evaluate", REFERENCE, "--engine", "mujoco", "--json", "--episodes"]
    alone = json.loads(cli(*words, 1)[1])
    assert json.loads(cli(*words, 1, "--keep", tmp_path)[1]) == alone
    _, out, err = cli(*words, 2, "--keep", tmp_path)
    assert "1 of 2 pieces" in err
    both = json.loads(out)
    assert abs(both["mean_return"] - alone["mean_return"]) == pytest.approx(both["return_std"])
    assert both["return_std"] > 0


@pytest.mark.slow
def test_a_named_chance_makes_a_frontier_and_a_changed_environment_is_run_anew(cli, tmp_path, monkeypatch):
    module = "from tests.toys import Coin\ndef make(): return Coin({})"
    (tmp_path / "changing.py").write_text(module.format(0))
    settings = "certificate.validation_episodes = 20\nrequirements.crash.bound = 0.01"
    (tmp_path / "named.toml").write_text(f'task = "changing:make"\nsteps = 100\n{settings}')
    monkeypatch.chdir(tmp_path)
    [point] = json.loads(cli("frontier", "named.toml", "--deltas", 0.5, "--seeds", 1, "--out", "out", "--json")[1])[
        "points"
    ]
    assert (point["delta"], point["verdict"]) == (0.5, "met")
    words = ["evaluate", f"out/{point['run']}", "--env", "changing:make", "--keep", "kept"]
    assert cli(*words)[0] == 0
    (tmp_path / "changing.py").write_text(module.format(0.99))
    assert cli(*words)[0] == 3


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    """Real Ray nodes on the loopback address, each in a folder of its own. Gives the address, and a way to add one."""
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    nodes = []

    def start(*flags):
        home = tmp_path_factory.mktemp("ray")
        # With no such file, Ray asks the clouds' metadata services where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        command = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1", *flags]
        command += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
        variables = os.environ | {"HOME": str(home), "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}
        with (home / "log").open("w") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            nodes.append(subprocess.Popen(command, cwd=home, env=variables | {"NODE": str(len(nodes))}, **options))
        while "runtime started" not in (home / "log").read_text():
            assert nodes[-1].poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        return nodes[-1]

    try:
        start("--head", f"--port={port}", "--include-dashboard=false")
        yield f"127.0.0.1:{port}", lambda *flags: start(f"--address=127.0.0.1:{port}", *flags)
    finally:
        for node in reversed(nodes):
            node.terminate()
            node.wait(60)


@pytest.mark.slow
def test_on_ray_the_work_outlives_a_node_and_the_users_module_travels(cli, cluster, tmp_path, monkeypatch):
    address, add_node = cluster
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(GymnasiumEngine, "traits", GymnasiumEngine.traits._replace(episodes_a_minute=100))
    (tmp_path / "sinking.py").write_text(SINKING_MODULE.format(record=str(record := tmp_path / "node")))
    (tmp_path / "sinking.toml").write_text('task = "sinking:make"\nsteps = 2000\ncertificate.validation_episodes = 20')

    def losing_a_node(*words):
        record.write_text(str((node := add_node()).pid))
        status, out, err = cli(*words, "--ray", address, "--json")
        assert (status, "was lost" in err, node.wait(60)) == (0, True, -signal.SIGKILL), err
        return json.loads(out)

    points = losing_a_node("frontier", "sinking.toml", "--deltas", 0.5, "--seeds", 3, "--out", "out")["points"]
    assert [each["verdict"] for each in points] == ["met"] * 3
    words = ["evaluate", "out/runs/delta0.5_seed1", "--env", "sinking:make", "--episodes", 600]
    assert losing_a_node(*words) == json.loads(cli(*words, "--json")[1])


@pytest.mark.slow
def test_on_ray_maps_travel_and_a_job_asks_for_a_gpu(cli, cluster, tmp_path, monkeypatch):
    address, add_node = cluster
    monkeypatch.chdir(tmp_path)
    write_map(tmp_path, room())
    words = ["frontier", "floor.yaml", "--deltas", 0.5, "--seeds", 1, "--steps", 20_000, "--ray", address, "--json"]
    status, _, err = cli(*words, "--out", "refused", "--device", "cuda")
    assert (status, "cannot give a job the device cuda" in err) == (2, True)
    assert len(json.loads(cli(*words, "--out", "out")[1])["points"]) == 1

    add_node("--num-gpus=1")
    seen = {str(number): partial(os.getenv, "CUDA_VISIBLE_DEVICES") for number in range(3)}
    assert [gpus for _, gpus in Workers(address).run(seen, "", print, "auto")] == ["0"] * 3


@pytest.mark.parametrize(("width", "shares"), [(None, [(0, 1), (1, 1)]), (3, [(0, 2), (1, 1), (0, 2)])])
def test_local_jobs_are_spread_over_the_gpus_and_share_their_memory(width, shares, monkeypatch):
    def note(place, job):
        raise InputError(str([share[1:] for share in place._free]))

    monkeypatch.setattr(jobs, "gpus_for", lambda device: [0, 1])
    monkeypatch.setattr(jobs._Processes, "start", note)
    with pytest.raises(InputError) as told:
        list(Workers(jobs=width).run(dict.fromkeys("abcde"), "", print, "auto"))
    assert str(told.value) == str(shares)


def test_a_frontier_trains_every_delta_for_as_long_as_the_smallest():
    plan = _plan({"task": "SafetyPointGoal1-v0"}, [0.2, 0.01], [1.0], range(1))
    assert {each["steps"] for each in plan.values()} == {load_config("SafetyPointGoal1-v0", delta=0.01).steps}


def test_a_missing_ray_names_the_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match="pip install ray"):
        list(Workers(ray="127.0.0.1:1").run({"job": print}, "", print))
