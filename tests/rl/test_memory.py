"""A policy's memory is its network's state, in training as in `predict`."""

import shutil

import pytest
import torch
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv, train
from saferl_dual.files.archive import read_tree
from saferl_dual.rl.memory import StepCounter
from saferl_dual.rl.training_env import TrainingEnv
from tests.conftest import ROOT
from tests.toys import Coin


def counting(env, action_repeat, **settings):
    policy_kwargs = {"memory": StepCounter(action_repeat)}
    return LagrangianPPO("MlpPolicy", env, policy_kwargs=policy_kwargs, learning_rate=0.0, seed=0, **settings)


def test_the_count_follows_the_simulator_through_staggered_first_episodes():
    envs = NativeVecEnv("SafetyPointButton1-v0", 4, action_repeat=50)
    model = counting(envs, 50, n_steps=6, batch_size=24)
    for _ in range(3):
        rollout = model.learn(24, reset_num_timesteps=False).rollout
        counts = rollout.states[-1, :, 0] * ~rollout.starts[-1]
        assert counts.tolist() == envs.simulator.worlds["clock"].tolist()
    assert counts.tolist() == [900, 150, 400, 650]


def test_the_reward_bootstraps_from_the_final_observation_with_its_own_count():
    model = counting(Coin(0.0, horizon=4), 1, n_steps=8, batch_size=8, reward_scale=1.0, gamma=0.9)
    with torch.no_grad():
        final, forgotten = model.policy.predict_values(torch.tensor([[1.0, 4.0], [1.0, 0.0]])).flatten().tolist()
    rollout = model.learn(8).rollout
    assert abs(final - forgotten) > 0.01
    assert rollout.returns[3].item() == pytest.approx(1 + 0.9 * final)
    assert rollout.inputs[:, 0, 1].tolist() == pytest.approx([0, 1, 2, 3, 0, 1, 2, 3, 0])


def test_a_checkpoint_of_format_1_goes_on_counting(tmp_path, monkeypatch):
    run = shutil.copytree(ROOT / "tests/fixtures/format1/button_unfinished", tmp_path / "run")
    stored = read_tree(run / "checkpoint.safetensors")["simulator"]["observations"]
    restored = []
    load = TrainingEnv.load_state_dict

    def watched(self, state):
        load(self, state)
        restored.append(torch.cat([self.next_input.observations, self.next_input.state], 1))

    monkeypatch.setattr(TrainingEnv, "load_state_dict", watched)
    assert train(resume=run).certificate.episodes == 10
    assert stored[:, -1].max() > 0
    assert [each.tolist() for each in restored] == [stored.tolist()]


def test_the_recurrent_class_of_sb3_contrib_is_refused_in_words():
    with pytest.raises(InputError, match='Give the name "MlpLstmPolicy"'):
        LagrangianPPO(RecurrentActorCriticPolicy, Coin())
