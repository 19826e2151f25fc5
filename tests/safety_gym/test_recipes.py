import tomllib
from pathlib import Path

import pytest

from saferl_dual.runs.loading import load_config
from saferl_dual.tasks.safety_gym import recipes
from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS

FOLDER = Path(recipes.__file__).parent
FAMILIES = {path.stem: tomllib.loads(path.read_text(encoding="utf-8")) for path in sorted(FOLDER.glob("*.toml"))}


def dotted_keys(table):
    keys = set()
    for name, value in table.items():
        if isinstance(value, dict):
            keys.update(f"{name}.{inner}" for inner in dotted_keys(value))
        else:
            keys.add(name)
    return keys


def test_every_id_is_in_exactly_one_family():
    listed = [task for family in FAMILIES.values() for task in family["tasks"]]
    assert sorted(listed) == sorted(SAFETY_IDS)


@pytest.mark.parametrize("name", FAMILIES)
def test_only_the_exception_of_a_member_overrides_a_value(name):
    family = FAMILIES[name]
    assert set(family.get("exceptions", {})) <= set(family["tasks"])
    for table in ("native", "mujoco", "only_delta", "only_cost_limit"):
        assert not dotted_keys(family.get(table, {})) & dotted_keys(family)


def test_every_recipe_makes_a_valid_config():
    for task in SAFETY_IDS:
        assert load_config(task, cost_limit=25, device="cpu").dual.rule == "multiplicative"


def test_an_exception_applies_to_its_own_task_engine_and_requirement():
    def settings(task="SafetyCarPush2-v0", engine="native", **only_bound):
        return recipes.tuned_settings(task, engine, only_bound)

    assert settings()["steps"] == 24_000_000
    assert settings("SafetyPointPush2-v0")["steps"] == 48_000_000
    assert settings(engine="mujoco")["steps"] == 4_000_000
    assert settings(engine="mujoco")["policy"]["action_scale"] == [0.03, 0.03]
    assert settings(delta=0.1)["target"] == pytest.approx(0.03)
    assert "target" not in settings(cost_limit=25)
    assert "target" not in settings(engine="mujoco", delta=0.1)
