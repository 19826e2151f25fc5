import re
import tomllib
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl_dual import InputError
from saferl_dual.files.schema import read_toml
from saferl_dual.runs.config import Config
from saferl_dual.runs.loading import complete_config, load_config
from saferl_dual.runs.task_configs import build_config
from saferl_dual.tasks.safety_gym.config import SafetyGymConfig

TASK = "SafetyPointGoal1-v0"
HEAD = f'task = "{TASK}"\ndelta = 0.05\n'


def to_toml(config):
    return tomli_w.dumps(config.to_dict())


def keys(prefix, settings):
    hints = get_type_hints(settings)
    for name, hint in ((each.name, hints[each.name]) for each in fields(settings)):
        yield prefix + name
        for inner in filter(is_dataclass, (hint, *get_args(hint))):
            yield from keys(f"{prefix}{name}.", inner)


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **flags):
        path = tmp_path / "my cönfig.toml"
        path.write_bytes(text.encode(encoding))
        return load_config(str(path), **flags)

    return from_text


def test_flags_override_the_file_which_overrides_the_recipe(load):
    config = load(HEAD + "seed = 3\nsteps = 1e6\n[ppo]\ngamma = 0.5", seed=4)
    recipe = load_config(TASK, delta=0.05)
    assert (config.seed, config.steps, config.ppo.gamma) == (4, 1_000_000, 0.5)
    assert config.policy == recipe.policy
    assert config.ppo.n_steps == recipe.ppo.n_steps != Config(TASK, 0.05).ppo.n_steps


def test_a_stored_config_is_complete(load):
    config = load_config(TASK, delta=0.01)
    assert build_config(tomllib.loads(to_toml(config))) == config == load(to_toml(config))
    assert load(to_toml(config), delta=0.2).target > 0.1


def test_python_values_build_the_config_that_toml_does():
    policy = {"hidden": np.array([8, 8]), "action_scale": (1, np.float32(0.5)), "mirror": np.False_}
    given = {"task": TASK, "delta": np.float64(0.05), "seed": np.int64(3), "steps": np.float32(1e6), "penalty": None}
    text = HEAD + "seed = 3\nsteps = 1e6\n[policy]\nhidden = [8, 8]\naction_scale = [1, 0.5]\nmirror = false"
    assert repr(build_config(given | {"policy": policy})) == repr(build_config(tomllib.loads(text)))


SCALARS = st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=4), SCALARS, max_size=2)


@given(
    st.dictionaries(st.text(max_size=8), VALUES, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_comes_back_as_it_was_saved(tmp_path_factory, table, encoding, ending):
    path = tmp_path_factory.mktemp("mes données") / "a b.toml"
    path.write_bytes(f"# δ\n{tomli_w.dumps(table)}".replace("\n", ending).encode(encoding))
    assert read_toml(path) == table


@given(st.binary(max_size=40) | st.text('a1=[]{}."\n\r\\ ', max_size=40).map(str.encode))
def test_any_bytes_give_a_table_or_a_message_that_names_the_file(tmp_path_factory, content):
    (path := tmp_path_factory.mktemp("bytes") / "any.toml").write_bytes(content)
    try:
        assert isinstance(read_toml(path), dict)
    except InputError as error:
        assert "any.toml" in str(error)


@settings(max_examples=600)
@given(
    st.sampled_from(list(keys("", SafetyGymConfig))),
    VALUES | st.sampled_from([0, 1, 2, -1, 0.5, 1e-300, 1e300, [], {}]),
)
def test_any_value_of_any_key_is_refused_or_stored_whole(key, value):
    for name in reversed(re.sub(r"(requirements|objects)\.", r"\1.hazards.", key).split(".")):
        value = {name: value}
    with suppress(InputError):
        config = complete_config({"task": TASK, "delta": 0.05} | value)
        assert build_config(tomllib.loads(to_toml(config))) == config


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("configs/*.toml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    assert load_config(str(path)).task == tomllib.loads(path.read_text())["task"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "sead = 1", "Did you mean 'seed'"),
        (HEAD + "[ppo]\nlearning_rat = 1", "Did you mean 'learning_rate'"),
        (HEAD + "[polcy]", "Did you mean 'policy'"),
        (HEAD + "n_envs = 4", r"belongs in the table \[ppo\]"),
        (HEAD + "[ppo]\nseed = 4", "belongs at the top"),
        (HEAD + "ppo = 3", "ppo must be a table"),
        (HEAD + "seed = true", "seed must be a whole number"),
        (HEAD + "seed = 1.5", "seed must be a whole number"),
        (HEAD + "penalty = true", "penalty must be a finite number"),
        (HEAD + "augmented = 1", "augmented must be true or false"),
        (HEAD + "[policy]\nhidden = [64, 0]", "policy.hidden must be from 1 to 4,096, not 0"),
        (HEAD + "[policy]\nhidden = '64'", "policy.hidden must be a list"),
        (HEAD + "[policy]\nactivation = 'rellu'", "Unknown policy.activation 'rellu'. Did you mean 'relu'"),
        (HEAD + "[course.objects.hazards]\nplaces = [[0, 99]]", "hazards.places must be from -50 to 50"),
        (HEAD + "[requirements.a]\nbond = 0.1", r"in \[requirements.a\]: 'bond'. Did you mean 'bound'"),
        (HEAD + "[requirements.a]", "No requirements.a.bound is given"),
        (HEAD + "format = 99", "Upgrade"),
        (HEAD + "target = 0.1", "must not pass δ"),
        (HEAD + "[ppo]\ngamma = nan", "finite"),
        (HEAD + "[ppo]\nn_envs = 16_000_000\nn_steps = 128", "at most"),
        (HEAD + "[policy]\nfeatures = { hazard_lidar = 'raw' }", "Did you mean 'hazards_lidar'"),
        (HEAD + "[certificate]\nepisodes = 58", "59 or more"),
        (f'task = "{TASK}"', "No delta"),
        (f'task = "{TASK}"\ndelta = "5%"', "delta must be a finite number"),
        ("task = ", "not valid TOML"),
        pytest.param("#" * 2_000_000, "too large", id="huge"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("given", [{}, {"steps": 1000}])
def test_effort_multiplies_the_steps_once(given):
    usual, longer = (load_config("SafetyPointGoal1-v0", delta=0.05, **given, **more) for more in ({}, {"effort": 2.5}))
    assert (longer.steps, "effort" in to_toml(longer)) == (2.5 * usual.steps, False)
