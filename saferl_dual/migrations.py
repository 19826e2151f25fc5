"""Every name and key of an older stored format, and how it becomes today's. Nothing here changes a file."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_AUDIT = {
    "Audit": "saferl_dual.supervised.classification.audit:Audit",
    "GroupRate": "saferl_dual.supervised.classification.audit:GroupRate",
}
# A pickle names each class by its module. These have moved: by old module and old name, the new place.
_MOVED = {
    "saferl_dual.rl.diagnosis": {"Doctor": "saferl_dual.rl.diagnosis:Diagnostics"},
    "saferl_dual.rl.features": {"SensorFeatures": "saferl_dual.tasks.safety_gym.features:SensorFeatures"},
    "saferl_dual.rl.lidar_features": {"LidarFeatures": "saferl_dual.tasks.navigation.features:LidarFeatures"},
    "saferl_dual.stats.verdicts": {"Finding": "saferl_dual.stats.verdicts:TestResult"},
    "saferl_dual.supervised.fairness": {"FairClassifier": "saferl_dual.supervised:FairClassifier"},
    "saferl_dual.supervised.fairness.classifier": {"FairClassifier": "saferl_dual.supervised:FairClassifier"},
    "saferl_dual.supervised.fairness.groups": _AUDIT,
    "saferl_dual.supervised.groups": _AUDIT,
    "saferl_dual.supervised.kernels": {"KernelMachine": "saferl_dual.supervised:KernelMachine"},
    "saferl_dual.supervised.sines": {"SineNetwork": "saferl_dual.supervised.pde.sines:SineNetwork"},
}

# The only learner of release 0.1.
_FIRST_ALGORITHM = "ppo"

# The keys that came with plans, by table, with the values that stand for what was simulated before.
_BEFORE_PLANS: dict[str, dict[str, Any]] = {
    "robot": {"pose_error": (0.0, 0.0)},
    "lidar": {"rate": 0.0},
    "world": {"plan": False, "tidy": False},
}
_ONLY_WITH_A_PLAN = ("plan_spacing", "heading_share", "heading_tolerance")
# The keys that came with other drives and with crowds, likewise. They are also today's defaults.
_BEFORE_DRIVES_AND_CROWDS: dict[str, dict[str, Any]] = {
    "robot": {"drive": "differential", "max_sideways": None, "min_turn_radius": None},
    "world": {"people_yield": True, "personal_space": 0.0},
}

_NOT_A_VALID_TEST = (
    "The verdict on {names} was stored by release 0.1, and rests on Student's t, which a rare extreme episode defeats. "
    "Do not rely on it: `saferl-dual evaluate` takes a valid one."
)


def moved_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module in which old pickles look for a class that has moved."""

    def find(name: str) -> Any:
        if name not in _MOVED[module]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        new_module, _, new_name = _MOVED[module][name].partition(":")
        return getattr(import_module(new_module), new_name)

    return find


class RemovedModules:
    """An import hook for the modules that old pickles name, and that no longer exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = moved_names(module.__name__)


def upgraded_fair_classifier(state: Mapping[str, Any]) -> dict[str, Any]:
    """A FairClassifier that release 0.1 pickled lacks these attributes. Later ones had other names for two."""
    added = {"audit_rows": None, "confidence": 0.95, "_encoder": None, "_positive": 1, "_sequence": ()}
    upgraded = {**added, **state}
    training_rows = upgraded.pop("_training_rows", None)
    upgraded.setdefault("_used_rows", [training_rows] if training_rows else [])
    upgraded.setdefault("_known_groups", [group for group, _ in upgraded.pop("_comparisons", ())])
    return upgraded


def upgraded_certificate(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A certificate of format 1 keeps its verdict, with a warning where that came from a normal approximation."""
    # The earliest certificates name no requirements, and bound a chance.
    requirements = stored.get("requirements") or {
        name: {"kind": "chance", "cost": "cost", "budget": 0, "bound": result["bound"]}
        for name, result in stored["constraints"].items()
    }
    warnings = list(stored.get("warnings", ()))
    not_valid = [name for name, each in requirements.items() if each.get("approximate")]
    if not_valid:
        warnings.append(_NOT_A_VALID_TEST.format(names=" and ".join(not_valid)))
    requirements = {name: _without(each, "approximate") for name, each in requirements.items()}
    return {**stored, "requirements": requirements, "warnings": warnings}


def specification_of_old_graph(task: str | None, certificate: Mapping[str, Any] | None) -> dict[str, Any]:
    """A graph of release 0.1 has no specification, but the certificate in its metadata says the same."""
    specification: dict[str, Any] = {
        "task": task,
        "engine": None,
        "wrapped_task": None,
        "conditions": {},
        "stated": {},
        "requirements": {},
        "min_return": None,
        "confidence": 0.95,
        "action_mode": "mean",
    }
    if certificate is None:
        return specification
    course = certificate.get("course") or {}
    is_navigation = "robot" in course
    specification["engine"] = certificate["engine"]
    specification["confidence"] = certificate["confidence"]
    if course:
        specification["conditions"] = course if is_navigation else {"course": course}
    requirements = upgraded_certificate(certificate)["requirements"]
    delta = requirements.get("collision", {}).get("bound")
    for name, each in requirements.items():
        if each["kind"] == "min_return":
            specification["min_return"] = each
            continue
        requirement = _without(each, "mean_cost") | {"cost_is_function": False}
        specification["requirements"][name] = requirement
        is_the_tasks_own = is_navigation and (name == "arrival" or (name == "keepout" and each["bound"] == delta))
        if not is_the_tasks_own:
            specification["stated"][name] = requirement
    return specification


def without_other_tasks_defaults(config: Mapping[str, Any], own_keys: Collection[str]) -> dict[str, Any]:
    """Release 0.1 wrote some of Safety-Gymnasium's keys, at their defaults, into the config of every task."""
    config = dict(config)
    if "euler" not in own_keys and config.get("euler") is False:
        del config["euler"]
    for key, default in (("mirror", False), ("features", {})):
        policy = config.get("policy")
        if f"policy.{key}" not in own_keys and isinstance(policy, Mapping) and policy.get(key) == default:
            config["policy"] = _without(policy, key)
    return config


def upgraded_run_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Release 0.1 names no algorithm. Its earliest runs have no policy.extractor, and left a Dict's parts unscaled."""
    config = upgraded_config_file(config)
    return {"algorithm": _FIRST_ALGORITHM, **config, "policy": {"extractor": "unscaled", **config.get("policy", {})}}


def upgraded_config_file(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's own config spells out every key. One that a user wrote is left as it is, and takes today's defaults."""
    world = config.get("world")
    is_a_runs = "format" in config and isinstance(world, Mapping) and {"margin", "people_speed"} <= world.keys()
    if is_a_runs:
        return upgraded_robot_tables(config)
    return dict(config)


def upgraded_robot_tables(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored tables with no world.plan are of a robot that drives to a near goal, and knows its pose exactly."""
    upgraded = dict(stored)
    if "world" in stored and "plan" not in stored["world"]:
        for table, added in _BEFORE_PLANS.items():
            upgraded[table] = {**added, **stored.get(table, {})}
    return upgraded


def as_stored_before_plans(conditions: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse, for conditions with no plan: they must still equal those in the certificates of release 0.1."""
    stored = dict(conditions)
    for table, added in _BEFORE_PLANS.items():
        stored[table] = {
            key: value
            for key, value in conditions[table].items()
            if key not in _ONLY_WITH_A_PLAN and (key, value) not in added.items()
        }
    return stored


def without_unused_robot_keys(conditions: Mapping[str, Any]) -> dict[str, Any]:
    """Conditions name a drive or a crowd only if they have one, so that they still equal the stored ones."""
    stored = dict(conditions)
    for table, added in _BEFORE_DRIVES_AND_CROWDS.items():
        stored[table] = {key: value for key, value in conditions[table].items() if (key, value) not in added.items()}
    return stored


def upgraded_weights_description(description: Mapping[str, Any], has_memory: bool) -> dict[str, Any]:
    """In format 1, the observation space of a policy with a memory ends with the step count, now the policy's state."""
    upgraded = {"diagnoses": {}, "training_failures": None, **description}
    if description["format"] == 1 and has_memory:
        box = description["observation_space"]
        upgraded["observation_space"] = {**box, "low": box["low"][:-1], "high": box["high"][:-1]}
    return upgraded


def upgraded_checkpoint(state: Mapping[str, Any], config_timesteps: int, has_memory: bool) -> dict[str, Any]:
    """Format 1 is flat, and always PPO's. The earliest has no planned end, which is then `config_timesteps`."""
    if state["format"] > 1:
        return dict(state)
    numbers = state["numbers"]
    networks = state["networks"]
    controller = {
        "dual": {key.removeprefix("dual."): value for key, value in networks.items() if key.startswith("dual.")},
        "longest_episode": numbers["longest_episode"],
        "curve": _upgraded_learning_curve(state.get("curve", {})),
    }
    episodes = None
    if "simulator" in state:
        controller["statistics"] = state["ledger"]
        episodes = _episodes_of_format_1(state["simulator"], state["ledger"]["shortened"], has_memory)
    upgraded = {
        "learner": {
            "num_timesteps": numbers["num_timesteps"],
            "planned_timesteps": state.get("end", config_timesteps),
            "updates": numbers["_n_updates"],
            "reward_scale": numbers["reward_scale"],
            "advantage_variance": numbers["advantage_variance"],
            "networks": networks,
            "optimizers": state["optimizers"],
            "controller": controller,
            "diagnostics": state["doctor"],
            "episodes": episodes,
        },
        "threads": state["threads"],
        "random": {"torch": state["torch_random"], "numpy": state["numpy_random"], "cuda": state.get("cuda_random")},
        "metrics_bytes": state["metrics_bytes"],
        "steps_before": state.get("steps_before", 0),
        "unlogged": state["unlogged"],
    }
    if "due" in state:
        upgraded["selection"] = {"due": state["due"], "candidates": list(map(_upgraded_candidate, state["candidates"]))}
    return upgraded


def _episodes_of_format_1(simulator: Mapping[str, Any], flags: Any, has_memory: bool) -> dict[str, Any]:
    """A memory's step count was the simulator's last observation column. `flags` is any boolean tensor [N]."""
    network_state = flags.new_zeros(len(flags), 0)
    if has_memory:
        network_state = simulator["clock"][:, None]
        simulator = {**simulator, "observations": simulator["observations"][:, :-1]}
    return {"simulator": simulator, "network_state": network_state, "starts": flags.new_zeros(len(flags))}


def _upgraded_learning_curve(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Release 0.1 had other names for four fields of `LearningCurve`."""
    new_names = {
        "held": "warming_up",
        "last_held": "warm_up_rollouts",
        "surrogates": "surrogate_sums",
        "ended": "episode_sum",
    }
    return {new_names.get(name, name): value for name, value in stored.items()}


def _upgraded_candidate(candidate: Mapping[str, Any]) -> dict[str, Any]:
    return {"timesteps": candidate["trial"][0], "networks": candidate["networks"]}


def algorithm_of_model(attributes: Mapping[str, Any]) -> str:
    """The learner that saved a .zip file with these attributes."""
    return attributes.get("algorithm", _FIRST_ALGORITHM)


def upgrade_model_attributes(attributes: dict[str, Any]) -> None:
    """Renames, in place, what a .zip file of release 0.1 has just set on a model."""
    attributes.pop("has_clock", None)
    if "longest_episode" in attributes:
        attributes["_saved_controller"]["longest_episode"] = attributes.pop("longest_episode")
        attributes["_saved_controller"]["failures"] = None
    if "curve" in attributes:
        attributes["_saved_controller"]["curve"] = _upgraded_learning_curve(vars(attributes.pop("curve")))
    if "doctor" in attributes:
        # The earliest models, which also had a fixed clip range and entropy bonus.
        attributes["diagnostics"] = attributes.pop("doctor")
        attributes["widens_clip"] = False
        attributes["fades_entropy"] = False


def lacks_recording(constraint_state: Mapping[str, Any]) -> bool:
    """A `Constraint` that release 0.1 pickled has no `Recording`. It may have the running sums, as `_sums`."""
    return "_recording" not in constraint_state


def upgraded_robot_worlds(state: Mapping[str, Any]) -> dict[str, Any]:
    """In a checkpoint of release 0.1, a robot has a speed and a turn, and its commands have no third entry."""
    # Imported here, since importing the package imports this module.
    import numpy as np

    if "velocity" in state:
        return dict(state)
    velocity = np.stack([state["speed"], state["turn"], np.zeros_like(state["turn"])], 1)
    commands = np.pad(state["commands"], [(0, 0), (0, 0), (0, 1)])
    return {**state, "velocity": velocity, "commands": commands}


def _without(table: Mapping[str, Any], unwanted: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != unwanted}
