import tomllib
from pathlib import Path

import pytest

from saferl_dual import InputError
from saferl_dual.runs.config import Config
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.schema import build

TASK = "SafetyPointGoal1-v0"
HEAD = f'task = "{TASK}"\ndelta = 0.05\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **flags):
        path = tmp_path / "my cönfig.toml"
        path.write_bytes(text.encode(encoding))
        return load_config(str(path), **flags)

    return from_text


def test_flags_override_the_file_which_overrides_the_preset(load):
    config = load(HEAD + "seed = 3\nsteps = 1e6\n[ppo]\ngamma = 0.5", seed=4)
    preset = load_config(TASK, delta=0.05)
    assert (config.seed, config.steps, config.ppo.gamma) == (4, 1_000_000, 0.5)
    assert config.policy == preset.policy
    assert config.ppo.n_steps == preset.ppo.n_steps != Config(TASK, 0.05).ppo.n_steps


def test_a_stored_config_is_complete(load):
    config = load_config(TASK, delta=0.01)
    assert build(Config, tomllib.loads(config.to_toml())) == config == load(config.to_toml())
    assert load(config.to_toml(), delta=0.2).target > 0.1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_files(load, encoding):
    assert load(f"# δ\n{HEAD}".replace("\n", "\r\n"), encoding) == load(HEAD)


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
