"""Each space trains, is certified and is exported, or is refused before the first step."""

from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, InputError, LagrangianPPO, certify, export, load_policy, train

PLAIN, MOST = Box(-1, 1, (1,)), np.finfo(np.float32).max
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}


class Noise(gym.Env):
    steps = 0

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        self.steps += 1
        return self.observation_space.sample(), 1.0, True, False, {"cost": 0.0}


class Lamp(gym.Env):
    """A picture in which the left half is a little brighter, or the right. Naming the other side is a collision."""

    action_space = Discrete(2)

    def __init__(self, side=8, keyed=False):
        self.picture = Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = Dict(camera=self.picture, speed=Box(0, 9, ())) if keyed else self.picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, picture = self.np_random.integers(2), np.full(self.picture.shape, 90, np.uint8)
        np.array_split(picture, 2, 1)[self.left][..., 0] = 200
        self.seen = picture if self.observation_space is self.picture else {"camera": picture, "speed": np.float32(3)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.left), True, False, {"cost": float(action != self.left)}


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (PLAIN, Box(-0.1, 0.3, (2,), np.float64)),
        (Box(-1, 1, (2, 2), np.float64), Box(-0.1, 0.1, (2, 2), np.float16)),
        (Dict(speed=Box(0, 9, ()), gear=Discrete(3), lamps=MultiBinary(2)), MultiBinary(3)),
        (MultiDiscrete([2, 3]), Box(0, 1, ())),
        (Box(0, 9, (3,), np.int32), MultiDiscrete([2, 3])),
        (PLAIN, Box(2, 5, (2,), np.uint8)),
        pytest.param(PLAIN, Box(-MOST, MOST, (1,)), marks=pytest.mark.slow),
        pytest.param(PLAIN, Box(np.array([-np.inf, 5]), np.array([-2, np.inf]), dtype=float), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_action_is_in_its_space(observations, actions):
    make_env = partial(Noise, observations, actions)
    model = LagrangianPPO("MlpPolicy", make_env(), policy_kwargs={"log_std_init": 2}, **SMALL).learn(32)
    assert certify(model, make_env, episodes=16, action_mode="sample").mean_return == 1


@pytest.mark.parametrize(
    ("observations", "actions", "words"),
    [
        (PLAIN, Discrete(3, start=-1), "start at 0.*TransformAction"),
        (PLAIN, MultiDiscrete([3, 9], start=[0, 26]), "start at 0"),
        (Discrete(3, start=1), PLAIN, "start at 0.*FlattenObservation"),
        (PLAIN, MultiDiscrete([[3], [2]]), "several axes"),
        (PLAIN, Dict(a=PLAIN), "Dict.*TransformAction"),
        (Tuple([PLAIN, Discrete(2)]), PLAIN, "Tuple.*FlattenObservation"),
        (Dict(arm=Dict(joint=PLAIN)), PLAIN, "'arm' is a Dict.*FlattenObservation"),
        (Dict(a=PLAIN, mission=Text(9)), PLAIN, "'mission' is a Text.*FilterObservation"),
    ],
    ids=str,
)
def test_a_space_that_is_not_supported_is_refused_by_name_with_its_wrapper(observations, actions, words, tmp_path):
    env = Noise(observations, actions)
    for attempt in (partial(LagrangianPPO, "MlpPolicy"), partial(train, delta=0.1, out=tmp_path / "run")):
        with pytest.raises(InputError, match=words):
            attempt(env)
    assert (env.steps, list(tmp_path.iterdir())) == (0, [])


def test_the_same_numbers_in_a_dict_give_the_same_weights():
    def weights(wrap):
        def make_env():
            kelvin = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x + 290, Box(280, 300, (3,)))
            return wrap(kelvin)

        requirements = {"fall": Chance(0.1, cost="terminated")}
        model = LagrangianPPO("MlpPolicy", make_env(), requirements=requirements, **SMALL).learn(64)
        return torch.cat([each.flatten() for each in model.policy.state_dict().values()])

    def keyed(env):
        return gym.wrappers.TransformObservation(env, lambda x: {"room": x}, Dict(room=env.observation_space))

    assert torch.equal(weights(lambda env: env), weights(keyed))


@pytest.mark.parametrize(("policy", "make_env"), [("MlpPolicy", Lamp), ("CnnPolicy", partial(Lamp, 36))])
def test_a_policy_sees_an_image(policy, make_env, tmp_path):
    model = LagrangianPPO(policy, DummyVecEnv([make_env] * 8), n_steps=16, batch_size=64, seed=0).learn(1500)
    model.save(tmp_path / "model")
    assert certify(LagrangianPPO.load(tmp_path / "model"), make_env, episodes=64).estimate == 0


@pytest.mark.slow
def test_a_run_on_a_camera_and_a_number_is_stored_and_exported(tmp_path):
    env, counts = Lamp(36, keyed=True), {"episodes": 64, "validation_episodes": 4}
    run = train(
        env, delta=0.2, steps=1500, out=tmp_path / "run", ppo={"n_steps": 128, "batch_size": 64}, certificate=counts
    )
    assert run.certificate.verdict == "met"
    export(run, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for seed in range(4):
        seen, _ = env.reset(seed=seed)
        [action] = session.run(None, {"observation": np.float32([[*seen["camera"].flat, seen["speed"]]])})
        assert action.item() == load_policy(run).predict(seen)[0] == env.left


@pytest.mark.parametrize("policy", ["MlpPolicy", "CnnPolicy"])
def test_minigrid(policy):
    lava = {"lava": Chance(0.1, cost="terminated")}
    with pytest.raises(InputError, match=r"'mission'.*FilterObservation"):
        LagrangianPPO(policy, gym.make("MiniGrid-LavaGapS5-v0"), requirements=lava)
    env = ImgObsWrapper(gym.make("MiniGrid-LavaGapS5-v0"))
    model = LagrangianPPO(policy, env, requirements=lava, **SMALL).learn(64)
    features = model.policy.extract_features(model.policy.obs_to_tensor(env.reset(seed=0)[0])[0])
    assert features.abs().max() > 0.3
    assert certify(model, env, episodes=2, action_mode="sample").episodes == 2
