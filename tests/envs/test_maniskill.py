"""The real ManiSkill 3 on the CPU, where it is installed. The task draws nothing, so it needs no rendering device."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from saferl_dual import Chance, KeepBestFeasible, LagrangianPPO, certify
from tests.batches import steady

pytest.importorskip("mani_skill")
import sapien
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.utils.registration import register_env
from mani_skill.utils.structs.pose import Pose
from mani_skill.utils.wrappers import CPUGymWrapper
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

pytestmark = pytest.mark.slow
HORIZON, RISK = 4, 0.2


@register_env("DroppedBall-v0", max_episode_steps=HORIZON, override=True)
class DroppedBall(BaseEnv):
    """In a fifth of the episodes the ball starts so low that it falls under the floor on the last step."""

    SUPPORTED_REWARD_MODES = ("dense",)

    def __init__(self, **keywords):
        super().__init__(robot_uids="none", obs_mode="state", render_backend="none", **keywords)
        self.single_action_space = self.action_space = gym.spaces.Box(-1, 1, (1,))

    def _load_scene(self, options):
        builder = self.scene.create_actor_builder()
        builder.add_sphere_collision(radius=0.01)
        builder.initial_pose = sapien.Pose()
        self.ball = builder.build("ball")

    def _initialize_episode(self, env_idx, options):
        # It falls 0.12 m in three steps, and 0.20 m in four.
        is_low = self._batched_episode_rng[env_idx].rand() < RISK
        position = torch.rand(len(env_idx), 3)
        position[:, 2] = torch.from_numpy(np.where(is_low, 0.16, 1.0))
        self.ball.set_pose(Pose.create_from_pq(position))

    def _step_action(self, action):
        return super()._step_action(None)

    def _get_obs_agent(self):
        return {"position": self.ball.pose.p}

    def get_state_dict(self):
        return self.scene.get_sim_state()

    def evaluate(self):
        has_fallen = self.ball.pose.p[:, 2] < 0
        return {"fail": has_fallen, "cost": has_fallen.float()}

    def compute_dense_reward(self, obs, action, info):
        return torch.ones(self.num_envs)


plain = partial(gym.make, "DroppedBall-v0")
FORMS = {
    "id": lambda: "DroppedBall-v0",
    "factory": lambda: plain,
    "plain": plain,
    "vector": lambda: ManiSkillVectorEnv(plain()),
    "vector with no autoreset": lambda: ManiSkillVectorEnv(plain(), auto_reset=False),
    "single": lambda: CPUGymWrapper(plain()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_whole_episodes_and_the_true_risk(form):
    requirements = {"fall": Chance(0.05), "end": Chance(0.05, cost="terminated")}
    found = certify(steady(), FORMS[form](), requirements=requirements, episodes=150, seed=0, processes=False)
    assert found.verdict == "not_met"
    assert found.constraints["fall"].estimate == found.constraints["end"].estimate == pytest.approx(RISK, abs=0.1)
    assert (found.mean_return, found.return_std) == (HORIZON, 0)
    assert not any("not fresh" in each for each in found.diagnoses)


@pytest.mark.parametrize("form", ["plain", "vector"])
def test_training_sees_whole_episodes(form):
    env = FORMS[form]()
    model = LagrangianPPO("MlpPolicy", env, n_steps=256, n_epochs=1, seed=0).learn(768, KeepBestFeasible(env, 10))
    lengths = model.controller.statistics.recent[..., 0]
    assert set(lengths[lengths > 0].tolist()) == {HORIZON}
    assert model.dual.collision.history.values.mean() == pytest.approx(RISK, abs=0.1)
