"""LagrangianPPO behaves as SB3's own algorithms do. These also guard the private hooks that it uses."""

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv, certify
from saferl_dual.dual import Ascent
from saferl_dual.envs.seeds import Purpose, first_seed
from tests.toys import Coin, Corridor, Doors

TASK = "SafetyPointGoal1-v0"
SMALL = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "seed": 0}


def weights(module):
    return torch.cat([tensor.flatten().float() for tensor in module.state_dict().values()])


@pytest.mark.parametrize(
    ("policy", "make_env", "options"),
    [
        (ActorCriticPolicy, lambda: Corridor(danger=0.5, fatal=True), {}),
        (ActorCriticPolicy, lambda: DummyVecEnv([lambda: Coin(0.5, 5)] * 3), {"clip_range_vf": 0.1, "ent_coef": 0.1}),
        (ActorCriticPolicy, Corridor, {"use_sde": True, "target_kl": 1e-4}),
        (MultiInputActorCriticPolicy, Doors, {}),
    ],
)
def test_at_multiplier_zero_the_weights_are_stock_ppos(policy, make_env, options):
    shared = {**SMALL, "learning_rate": 3e-4, "gamma": 0.99, "ent_coef": 0.0, **options}
    shared |= {"gae_lambda": 0.95, "clip_range": 0.2, "normalize_advantage": True, "max_grad_norm": 0.5}
    stock = PPO(policy, make_env(), **shared)
    stock.env.seed(first_seed(0, Purpose.TRAINING))
    initial = weights(stock.policy)
    stock.learn(384)
    ours = LagrangianPPO(policy, make_env(), dual_rule=Ascent(0), initial_multiplier=0, reward_scale=1, **shared)
    ours.learn(384)
    assert (weights(stock.policy) - initial).abs().max() > 1e-3
    assert (weights(ours.policy) - weights(stock.policy)).abs().max() < 1e-5


@pytest.mark.parametrize("make_env", [Corridor, lambda: NativeVecEnv(TASK, 16, action_repeat=25)])
def test_equal_seeds_give_equal_results(make_env):
    first, again, other = (
        weights(LagrangianPPO("MlpPolicy", make_env(), **{**SMALL, "seed": seed}).learn(2000).networks)
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_loaded_model_acts_alike_and_goes_on_learning(tmp_path):
    model = LagrangianPPO("MlpPolicy", Corridor(danger=0.5), delta=0.1, **SMALL).learn(500)
    model.save(tmp_path / "model")
    loaded = LagrangianPPO.load(tmp_path / "model")
    observations = np.linspace(0, 1, 9)[:, None]
    assert np.array_equal(*(each.predict(observations, deterministic=True)[0] for each in (model, loaded)))
    assert torch.equal(weights(loaded.networks), weights(model.networks))
    assert (loaded.delta, loaded.reward_scale) == (0.1, model.reward_scale)
    loaded.set_env(Corridor(danger=0.5))
    loaded.learn(500, reset_num_timesteps=False)
    assert loaded.dual.collision.steps > model.dual.collision.steps


def test_a_new_environment_is_used_even_without_force_reset():
    model = LagrangianPPO("MlpPolicy", Coin(0.0), **SMALL).learn(1)
    model.set_env(Coin(1.0), force_reset=False)
    assert model.learn(1, reset_num_timesteps=False).rollout.costs.any()


def test_the_action_repeat_travels_with_the_model(tmp_path):
    LagrangianPPO("MlpPolicy", NativeVecEnv(TASK, 4, action_repeat=50), **SMALL).learn(1).save(tmp_path / "model")
    assert certify(LagrangianPPO.load(tmp_path / "model"), TASK, episodes=5).action_repeat == 50
    with pytest.raises(InputError, match="holds each action for 50"):
        LagrangianPPO.load(tmp_path / "model", NativeVecEnv(TASK, 4)).learn(1)


@pytest.mark.parametrize("make_env", [lambda: DummyVecEnv([Corridor] * 2), lambda: NativeVecEnv(TASK, 2)])
def test_callbacks_see_every_step_and_can_stop_training(make_env):
    seen = []

    class Spy(BaseCallback):
        def _on_step(self):
            seen.append({name: len(self.locals[name]) for name in ("new_obs", "rewards", "dones", "infos", "actions")})
            assert "cost" in self.locals["infos"][0]
            return self.n_calls < 40

    model = LagrangianPPO("MlpPolicy", make_env(), **SMALL).learn(10_000, Spy())
    assert (len(seen), model.num_timesteps, set(seen[0].values())) == (40, 80, {2})


def test_sb3s_callbacks_and_tensorboard(tmp_path):
    evaluation = EvalCallback(Monitor(Corridor()), eval_freq=64, verbose=0)
    model = LagrangianPPO("MlpPolicy", Corridor(), tensorboard_log=str(tmp_path / "logs"), **SMALL)
    model.learn(128, [evaluation, CheckpointCallback(64, str(tmp_path))])
    model.logger.close()
    assert evaluation.best_mean_reward > 0
    assert LagrangianPPO.load(tmp_path / "rl_model_64_steps").num_timesteps == 64
    tags = EventAccumulator(str(tmp_path / "logs/LagrangianPPO_1")).Reload().Tags()["scalars"]
    assert {"rollout/collision_probability", "dual/collision_multiplier", "train/cost_value_loss"} <= set(tags)


def test_vec_normalize_is_not_skipped_nor_forgotten(tmp_path):
    envs = VecNormalize(NativeVecEnv(TASK, 4, action_repeat=50))
    model = LagrangianPPO("MlpPolicy", envs, **SMALL).learn(1)
    gravity = model.rollout.observations[..., 2]
    assert gravity.abs().max() < 1
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="VecNormalize"):
        certify(LagrangianPPO.load(tmp_path / "model"), TASK, episodes=5)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
def test_a_minibatch_of_one_row_gives_no_nan():
    model = LagrangianPPO("MlpPolicy", Corridor(), n_steps=33, batch_size=32, seed=0).learn(66)
    assert weights(model.policy).isfinite().all()
