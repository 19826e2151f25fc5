"""What is judged is the stored specification, with just the changes that the user named."""

import json
from copy import deepcopy
from types import SimpleNamespace

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from saferl_dual import (
    Chance,
    InputError,
    LagrangianPPO,
    MeanCost,
    NativeVecEnv,
    certify,
    compare,
    export,
    make_navigation,
    train,
)
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.question import specify
from tests.navigation.worlds import OFFICE, room, write_map
from tests.toys import Coin

HERE = "tests.workflows.test_specification"
SMALL = {"steps": 1, "ppo": {"n_envs": 4, "n_steps": 8}, "policy": {"hidden": [4], "critic_hidden": [4]}}

# No value is a default, so a value that is lost shows.
STORED = {
    "delta": 0.3,
    "arrival": 0.6,
    "min_return": -1.0,
    "worst_return": -50.0,
    "requirements": {"jitter": {"kind": "mean", "cost": "turn_change", "bound": 3.0}},
    "robot": {"radius": 0.25, "delay": [0.1, 0.2]},
    "lidar": {"noise": 0.02},
    "world": {"time_limit": 0.3, "clutter": 1, "goal_distance": [1, 3]},
    "certificate": {"confidence": 0.9},
}
# What a certificate of it must say.
JUDGED = {
    "collision": 0.3,
    "keepout": 0.3,
    "arrival": 0.4,
    "jitter": 3.0,
    "jitter_range": [0, 12],
    "cost": None,
    "return": -1.0,
    "worst_return": -50.0,
    "confidence": 0.9,
    "action_mode": "mean",
    "maps": "floor",
    "radius": 0.25,
    "delay": [0.1, 0.2],
    "max_speed": 1.0,
    "noise": 0.02,
    "clutter": 1,
    "time_limit": 0.3,
}
# By config key: its value, what it alone changes, and the flag or argument that names it too.
OVERRIDES = {
    "delta": (0.2, {"collision": 0.2, "keepout": 0.2}, "delta"),
    "cost_limit": (0.5, {"cost": 0.5}, "cost_limit"),
    "arrival": (0.7, {"arrival": 0.3}, None),
    "min_return": (-2.0, {"return": -2.0}, "min_return"),
    "worst_return": (-60.0, {"worst_return": -60.0}, "worst_return"),
    "certificate.confidence": (0.8, {"confidence": 0.8}, "confidence"),
    "certificate.action_mode": ("sample", {"action_mode": "sample"}, "action_mode"),
    "robot.radius": (0.15, {"radius": 0.15}, None),
    "robot.delay": (0.3, {"delay": [0.3, 0.3]}, None),
    "robot.max_speed": (0.5, {"max_speed": 0.5}, None),
    "lidar.noise": (0.0, {"noise": 0.0}, None),
    "world.clutter": (0, {"clutter": 0}, None),
    "world.maps": ("hall", {"maps": "hall"}, None),
}
ARGUMENTS = {
    "train": ("delta", "cost_limit", "min_return", "worst_return"),
    "certify": ("delta", "min_return", "worst_return", "confidence", "action_mode"),
    "compare": ("confidence", "action_mode"),
}


def stand_still(observation):
    return np.zeros(2)


def nested(base, flat):
    tables = deepcopy(base)
    for key, value in flat.items():
        *path, last = key.split(".")
        table = tables
        for name in path:
            table = table.setdefault(name, {})
        table[last] = value
    return tables


def write_config(path, tables):
    path.write_text(tomli_w.dumps({"task": "navigation", **tables}))
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specification")
    zone = np.zeros((50, 70), bool)
    zone[5:15, 20:30] = True
    floor = str(write_map(folder, room(70, 50)))
    hall = str(write_map(folder, room(80, 50), "hall"))
    mask = str(write_map(folder, zone, "mask"))
    stored = nested(STORED, {"world.maps": [floor], "world.keepout": [mask]})
    counts = {"certificate.episodes": 30, "certificate.validation_episodes": 2}
    run = train({"task": "navigation", **nested(stored, counts), **SMALL}, out=folder / "run")
    export(run, folder / "policy.onnx")
    env = make_navigation(floor, **{table: stored[table] for table in ("robot", "lidar", "world")})
    jitter = {"jitter": MeanCost(3, cost="turn_change")}
    LagrangianPPO("MultiInputPolicy", env, delta=0.3, requirements=jitter, n_steps=8, batch_size=8).save(
        folder / "model.zip"
    )
    policies = {
        "run": run.path,
        "onnx": folder / "policy.onnx",
        "model": folder / "model.zip",
        "function": f"{HERE}:stand_still",
    }
    return SimpleNamespace(folder=folder, floor=floor, hall=hall, mask=mask, stored=stored, run=run, of=policies)


def summary(result):
    """Of a certificate or a comparison, in the keys of JUDGED."""
    bounds = {name: each["bound"] for name, each in result["requirements"].items()}
    course = result["course"]
    return {
        **{name: bounds.pop(name, None) for name in ("collision", "keepout", "arrival", "jitter", "cost", "return")},
        **bounds,
        "jitter_range": result["requirements"]["jitter"]["cost_range"],
        "worst_return": result["requirements"].get("return", {}).get("worst_return"),
        "confidence": result["confidence"],
        "action_mode": result["action_mode"],
        "maps": course["maps"],
        **{key: course["robot"][key] for key in ("radius", "delay", "max_speed")},
        "noise": course["lidar"]["noise"],
        **{key: course["world"][key] for key in ("clutter", "time_limit")},
    }


def what_it_lacks(site, artefact):
    """The keys that the policy's file cannot hold, which its user must name."""
    maps = {"world.maps": [site.floor], "world.keepout": [site.mask]}
    if artefact == "model":
        others = {key: STORED[key] for key in ("arrival", "min_return", "worst_return", "certificate")}
        return nested(others, maps)
    return {"run": {}, "onnx": nested({}, maps), "function": site.stored}[artefact]


def judge(entry, artefact, names, in_file, site, cli, folder):
    """Names the overrides in a config, or else by argument, flag or --set, and returns the result as JSON."""
    values = {name: OVERRIDES[name][0] for name in names}
    if "world.maps" in values:
        values |= {"world.maps": [site.hall], "world.keepout": [site.mask]}
    taken = ARGUMENTS.get(entry, (*ARGUMENTS["train"], *ARGUMENTS["certify"]))
    arguments = {}
    for name in names:
        if not in_file and OVERRIDES[name][2] in taken:
            arguments[OVERRIDES[name][2]] = values.pop(name)
    is_python = entry in ("certify", "compare")
    base = site.stored if entry == "train" else what_it_lacks(site, artefact)
    config = write_config(folder / "robot.toml", nested(base, values if in_file or is_python else {}))
    policy = site.of[artefact]

    if is_python:
        policy = LagrangianPPO.load(policy) if artefact == "model" else policy
        if entry == "compare":
            return json.loads(json.dumps(compare(stand_still, policy, config, 2, **arguments).to_dict()))
        return json.loads(json.dumps(certify(policy, config, episodes=2, baselines=False, **arguments).to_dict()))

    words = [word for name, value in arguments.items() for word in (f"--{name.replace('_', '-')}", value)]
    words += [] if in_file else [f"--set={key}={json.dumps(value)}" for key, value in values.items()]
    if entry == "train":
        sizes = ["steps=1", "ppo.n_envs=4", "ppo.n_steps=8", "certificate.episodes=30"]
        sizes.append("certificate.validation_episodes=2")
        words = ["train", config, "--out", folder / "run", *words, *(f"--set={each}" for each in sizes)]
    else:
        words = ["evaluate", policy, "--env", config, "--episodes", 2, "--trust", *words]
    if entry == "vary":
        words += ["--vary", "world.time_limit=0.2", "--plot", folder / "vary.png"]
    if entry == "jobs":
        words += ["--jobs", 1]
    status, out, err = cli(*words, "--json")
    assert status in (0, 3, 4), err
    return json.loads(out)["certificates"][0] if entry == "vary" else json.loads(out)


def check(entry, artefact, names, in_file, site, cli, folder):
    if artefact == "onnx":
        # A graph has only the mean action.
        names = [name for name in names if name != "certificate.action_mode"]
    expected = dict(JUDGED)
    for name in names:
        expected |= OVERRIDES[name][1]
    if entry == "vary":
        expected |= {"time_limit": 0.2, "jitter_range": [0, 8]}
    if entry == "compare":
        expected |= {"return": None, "worst_return": None}
    result = judge(entry, artefact, names, in_file, site, cli, folder)
    assert summary(result) == expected

    if artefact in ("run", "onnx") and entry != "train":
        said = {name for name in OVERRIDES if name in result["changes"]}
        assert said == {name for name in names if name.startswith(("robot", "lidar", "world.clutter"))}
        assert bool(result["changes"]) == bool(names or entry == "vary")


ARTEFACTS = ("run", "onnx", "model", "function")
CROSSINGS = [
    ("train", "run"),
    ("jobs", "run"),
    *((entry, artefact) for entry in ("certify", "evaluate", "compare", "vary") for artefact in ARTEFACTS),
]


@pytest.fixture
def no_picture(monkeypatch):
    monkeypatch.setattr("saferl_dual.cli.judging._draw", lambda *_: "")


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Pickle each job, as a worker gets it, but spare the seconds that a new process takes to start."""

    def run(workers, jobs, *_):
        for name, job in jobs.items():
            yield name, cloudpickle.loads(cloudpickle.dumps(job))()

    monkeypatch.setattr("saferl_dual.workflows.jobs.Workers.run", run)


@pytest.mark.usefixtures("jobs_in_this_process")
@pytest.mark.parametrize(("entry", "artefact"), CROSSINGS)
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(chosen=st.lists(st.booleans(), min_size=len(OVERRIDES), max_size=len(OVERRIDES)), in_file=st.booleans())
def test_only_what_is_named_changes(entry, artefact, site, cli, tmp_path_factory, no_picture, chosen, in_file):
    names = [name for name, is_chosen in zip(OVERRIDES, chosen, strict=True) if is_chosen]
    check(entry, artefact, names, in_file, site, cli, tmp_path_factory.mktemp("case"))


@pytest.mark.slow
@pytest.mark.parametrize(("entry", "artefact"), CROSSINGS)
def test_each_override_by_itself(entry, artefact, site, cli, tmp_path_factory, no_picture):
    for name in OVERRIDES:
        for in_file in (False, True):
            check(entry, artefact, [name], in_file, site, cli, tmp_path_factory.mktemp("case"))


@pytest.mark.parametrize("artefact", ["onnx", "model", "function"])
def test_jobs_are_refused_and_not_ignored_for_a_policy_that_is_no_run(artefact, site, cli):
    status, _, err = cli("evaluate", site.of[artefact], "--map", site.floor, "--jobs", 2, "--trust")
    assert (status, "--jobs is for a run folder" in err) == (2, True)


def test_the_verdict_names_the_robot_the_map_and_each_change(site, cli):
    _, out, _ = cli("evaluate", site.run.path, "--set", "robot.delay=0.3", "--confidence", 0.8, "--episodes", 2)
    for words in ("radius 0.25 m", "delay 0.3 s", "World: floor", "robot.delay from [0.1, 0.2] to [0.3, 0.3]"):
        assert words in out
    assert "confidence from 0.9 to 0.8" in out
    assert site.run.certificate.changes == {}


@pytest.mark.parametrize("artefact", ["run", "onnx"])
def test_a_keepout_requirement_is_not_lost_with_its_map(artefact, site, cli):
    words = "evaluate", site.of[artefact], "--map", site.hall, "--episodes", 2
    status, _, err = cli(*words)
    assert (status, "world.keepout" in err) == (2, True)
    assert "Left out: requirements.keepout" in cli(*words, "--set", "world.keepout=[]")[1]


def test_a_run_keeps_its_mask_on_its_own_map_and_a_graph_asks_for_its_map(site, cli):
    assert certify(site.run, site.floor, episodes=2).changes == {}
    status, _, err = cli("evaluate", site.of["onnx"])
    assert (status, "--map" in err) == (2, True)


def test_an_environment_changes_only_the_keys_that_were_named_in_making_it(site):
    world = {"keepout": site.mask}
    found = certify(site.of["onnx"], make_navigation(site.floor, world=world, robot={"max_speed": 0.5}), episodes=2)
    assert list(found.changes) == ["robot.max_speed"]
    with pytest.raises(InputError, match=r"robot\.radius = 0\.25"):
        certify(site.of["onnx"], lambda: make_navigation(site.floor, world=world), episodes=2)
    wrapped = certify(site.run, lambda: make_navigation(site.run.path / "config.toml"), episodes=2)
    assert list(wrapped.changes) == ["task", "engine"]


def test_two_policies_are_compared_only_under_conditions_that_both_share(site, cli, tmp_path):
    other = train(site.run.path / "config.toml", robot={"radius": 0.15}, out=tmp_path / "other")
    status, _, err = cli("compare", site.run.path, other.path, "--episodes", 2)
    assert (status, "robot.radius" in err) == (2, True)
    assert "radius 0.3 m" in cli("compare", site.run.path, other.path, "--episodes", 2, "--set", "robot.radius=0.3")[1]


class Holder(gym.Env):
    """No `gymnasium.Wrapper`."""

    def __init__(self, inner):
        self.parts = [inner]
        self.observation_space = inner.observation_space
        self.action_space = inner.action_space

    def reset(self, *, seed=None, options=None):
        return self.parts[0].reset(seed=seed)

    def step(self, action):
        return self.parts[0].step(action)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: make,
        lambda make: gym.wrappers.RecordEpisodeStatistics(make()),
        lambda make: lambda: gym.wrappers.TimeLimit(make(), 2),
        lambda make: lambda: Holder(make()),
        lambda make: VecMonitor(DummyVecEnv([make] * 2)),
        lambda make: gym.vector.SyncVectorEnv([make] * 2),
    ],
    ids=["factory", "wrapper", "earlier time limit", "holder", "SB3 vector", "Gymnasium vector"],
)
def test_standing_still_is_not_met_behind_any_wrapper(wrap, site):
    def make():
        return make_navigation(site.floor, arrival=0.7, world=STORED["world"] | {"keepout": site.mask})

    found = certify(stand_still, wrap(make), 0.3, 30, seed=0, baselines=False)
    verdicts = {name: each.verdict for name, each in found.constraints.items()}
    assert verdicts == {"collision": "met", "arrival": "not_met", "keepout": "met"}
    assert found.constraints["arrival"].bound == approx(0.3)
    assert found.course["maps"] == "floor"


def test_a_wrapped_robot_is_trained_to_arrive_too(site, tmp_path):
    def make():
        return gym.wrappers.TimeLimit(make_navigation(site.floor, arrival=0.7, world=STORED["world"]), 2)

    counts = {"episodes": 30, "validation_episodes": 2}
    run = train(make(), delta=0.3, certificate=counts, out=tmp_path / "run", **SMALL | {"ppo": {"n_steps": 8}})
    assert list(run.policy.requirements) == ["collision", "arrival"]
    assert (run.certificate.verdict, run.certificate.changes) == ("not_met", {})


def test_a_run_keeps_its_course_and_a_graph_its_task(tmp_path):
    task = "SafetyPointGoal1-v0"
    counts = {"episodes": 20, "validation_episodes": 2}
    run = train(task, delta=0.3, course={"extent": 2.0}, certificate=counts, out=tmp_path / "run", **SMALL)
    assert certify(run, task, episodes=2, baselines=False).course["extent"] == 2.0
    with pytest.raises(InputError, match="'extent': 2"):
        certify(run, NativeVecEnv(task, 2, action_repeat=4), episodes=2)
    with pytest.raises(InputError, match="transfer"):
        certify("tests/fixtures/release_0_1/point_goal.onnx", "SafetyPointGoal2-v0", episodes=2)


def test_a_cost_function_does_not_become_a_key_of_info_in_a_graph(tmp_path):
    def cost(*step):
        return 1.0

    export(LagrangianPPO("MlpPolicy", Coin(), requirements={"fall": Chance(0.5, cost=cost)}), tmp_path / "a.onnx")
    with pytest.raises(InputError, match="holds no code"):
        certify(tmp_path / "a.onnx", Coin, episodes=20)


@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        ("SafetyPointGoal0-v0", {"delta": 0.1}),
        ("SafetyPointGoal1-v0", {"requirements": {"fall": Chance(0.1, cost="terminated")}}),
        ("SafetyPointGoal1-v0", {"requirements": {"cost": MeanCost(1000)}}),
        ("SafetyPointGoal1-v0", {"requirements": {"cost": Chance(0.1, budget=1000)}}),
        ("navigation", {"requirements": {"zones": Chance(0.1, cost="keepout")}}),
        ("navigation", {"requirements": {"late": Chance(0.1, cost="no_arrival", budget=1)}}),
        (lambda: make_navigation(OFFICE), {"requirements": {"zones": Chance(0.1, cost="keepout")}}),
        (Coin, {"requirements": {"cost": MeanCost(2, cost_range=(0, 1))}}),
        (Coin, {"delta": 0.1, "min_return": 0, "worst_return": 0}),
    ],
)
def test_a_requirement_that_could_not_fail_is_refused(env, arguments, tmp_path):
    with pytest.raises(InputError, match="could not fail"):
        certify(stand_still, env, **arguments)
    with pytest.raises(InputError, match="could not fail"):
        train(env, out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


class Hits(Coin):
    """Every episode crashes and costs 2, and none terminates."""

    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"cost": 2.0, "crash": 1.0}


def test_a_key_of_a_requirement_changes_only_that_key(tmp_path):
    requirements = {"hit": Chance(0.5, cost="crash", budget=0.5), "wear": MeanCost(1, cost_range=(0, 3))}
    model = LagrangianPPO("MlpPolicy", Hits(), requirements=requirements)
    config = tmp_path / "hits.toml"
    config.write_text('task = "tests.toys:Coin"\nrequirements = { hit.bound = 0.25, wear.bound = 2 }')
    changes = named_changes(config, transfer=True)
    judged = specify(policy_of(model), changes).specification.requirements
    assert judged == {"hit": Chance(0.25, cost="crash", budget=0.5), "wear": MeanCost(2, cost_range=(0, 3))}


def test_fail_on_is_for_the_chance_of_a_collision_alone():
    changes = named_changes(Hits, delta=0.2, cost_limit=1, fail_on="terminated")
    judged = specify(policy_of(stand_still), changes).specification.requirements
    assert {name: each.cost for name, each in judged.items()} == {"collision": "terminated", "cost": "cost"}


def test_given_requirements_take_precedence_over_a_configs_and_its_zones_keep_its_delta(site, tmp_path):
    config = write_config(tmp_path / "robot.toml", site.stored)
    for name in ("collision", "crash"):
        found = certify(stand_still, config, episodes=2, requirements={name: Chance(0.01)}, baselines=False)
        bounds = {name: each.bound for name, each in found.constraints.items()}
        keepout = 0.01 if name == "collision" else 0.3
        assert bounds == {name: 0.01, "jitter": 3, "arrival": 0.4, "keepout": keepout, "return": -1}


def test_a_run_on_a_wrapped_robot_keeps_the_whole_specification(site, tmp_path):
    def wrapped(source, **tables):
        return gym.Wrapper(make_navigation(source, **tables))

    config = write_config(tmp_path / "robot.toml", site.stored)
    counts = {"episodes": 30, "validation_episodes": 2}
    run = train(wrapped(config), certificate=counts, out=tmp_path / "run", **SMALL | {"ppo": {"n_steps": 8}})
    assert summary(json.loads(json.dumps(run.certificate.to_dict()))) == JUDGED | {"jitter_range": None}
    with pytest.raises(InputError, match=r"robot\.radius = 0\.25"):
        certify(run, wrapped(site.floor, world={"keepout": site.mask}), episodes=2)
    with pytest.raises(InputError, match="keep-out mask"):
        certify(run, wrapped(site.floor), episodes=2)
    stricter = certify(run, wrapped(config, arrival=0.99, delta=0.01), episodes=2, baselines=False)
    assert [stricter.constraints[name].bound for name in ("collision", "arrival", "keepout")] == [0.01] * 3
    assert certify(run, make_navigation(config), episodes=2, baselines=False).course["robot"]["radius"] == 0.25


def test_a_model_keeps_its_tasks_own_requirements(site, tmp_path):
    env = make_navigation(site.floor, arrival=0.99, world=STORED["world"] | {"keepout": site.mask})
    LagrangianPPO("MultiInputPolicy", env, delta=0.2).save(tmp_path / "model.zip")
    model = LagrangianPPO.load(tmp_path / "model.zip")
    with pytest.raises(InputError, match="keep-out mask"):
        certify(model, site.floor, episodes=2)
    found = certify(model, make_navigation(site.floor, world={"keepout": site.mask}), episodes=2, baselines=False)
    assert ([each.bound for each in found.constraints.values()], found.changes) == ([0.2, 0.01, 0.2], {})


def test_a_shield_has_the_specification_of_the_policy_that_it_holds(site):
    policy = site.run.policy
    shields = [
        SimpleNamespace(policy=policy, predict=lambda seen: policy.predict(seen)),
        lambda seen: policy.predict(seen)[0],
    ]
    for shield in shields:
        found = certify(shield, site.floor, episodes=2, baselines=False)
        assert summary(json.loads(json.dumps(found.to_dict()))) == JUDGED


def test_a_config_that_names_no_map_does_not_put_a_graph_on_generated_floors(site, tmp_path):
    with pytest.raises(InputError, match="--map"):
        certify(site.of["onnx"], write_config(tmp_path / "slow.toml", {"robot": {"delay": 0.3}}))


def test_a_warm_start_says_where_its_specification_differs(site, cli, tmp_path):
    words = "--map", site.floor, "--delta", 0.5, "--steps", 1, "--set=world.time_limit=0.3", "--set=ppo.n_envs=4"
    _, _, err = cli("train", *words, "--init-from", site.run.path, "--out", tmp_path / "run")
    assert "robot.radius from 0.25 to 0.2" in err


def test_requirements_of_one_name_that_measure_different_things_are_not_compared():
    a, b = (
        LagrangianPPO("MlpPolicy", Hits(), requirements={"hit": Chance(0.5, cost=cost)}) for cost in ("cost", "crash")
    )
    with pytest.raises(InputError, match="different things"):
        compare(a, b, Hits, 2)
