"""What a run says of its simulator steps, against a count that the environment keeps."""

import json
import re

import gymnasium as gym

from saferl_dual import train
from saferl_dual.runs.loading import complete_config
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.step_totals import describe_forecast
from tests.toys import Corridor


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


def numbers(text):
    return [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", text)]


def test_the_count_is_the_environments_own_and_the_forecast_is_near_it(tmp_path):
    env = Counted(gym.wrappers.TimeLimit(Corridor(danger=0.001), 10))
    notes = []
    callback = Callback()
    callback.on_note = notes.append
    run = train(env, delta=0.5, steps=2048, ppo={"n_steps": 512}, out=tmp_path, _callback=callback)
    stored = json.loads((tmp_path / "certificate.json").read_text())
    assert stored["simulator_steps"] == run.certificate.simulator_steps == env.steps

    training, other, certificate = numbers(notes[-1])
    assert training + other + certificate == env.steps
    [forecast] = [each for each in notes if each.startswith("Expect about")]
    assert 0.6 < numbers(forecast)[0] / env.steps < 1.6


def test_with_no_time_limit_the_certificate_is_told_in_episodes():
    config = complete_config({"task": "tests.toys:Corridor", "delta": 0.05, "steps": 30_000}, source=Corridor())
    assert numbers(describe_forecast(config, None)) == [30_000, 9_000, 600]
    assert numbers(describe_forecast(config, 100))[0] == 99_000
