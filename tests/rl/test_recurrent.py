"""A recurrent policy acts alike in the update, in `predict`, in a certificate and in its graph."""

from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import AugmentedPPO, InputError, KeepBestFeasible, LagrangianPPO, certify, export
from saferl_dual.envs.spaces import map_observation, parts_of, to_numpy
from saferl_dual.rl.memory import StepCounter
from saferl_dual.rl.ppo.chunks import shuffled_chunks
from saferl_dual.rl.recurrence import Recurrence

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")

BOX = spaces.Box(-1, 1, (2,))
DICT = spaces.Dict({"mode": spaces.Discrete(3), "place": spaces.Box(-1, 1, (2, 2)), "speed": spaces.Box(0, 9, ())})
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


class Noise(gym.Env):
    """Random observations, in episodes of a random length. The reward is the sum of the action."""

    def __init__(self, observation_space=BOX, action_space=BOX):
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 12)
        return self.observation(), {}

    def observation(self):
        return map_observation(self.draw, self.observation_space)

    def draw(self, space):
        if isinstance(space, spaces.Discrete):
            return self.np_random.integers(space.n)
        return np.asarray(self.np_random.uniform(space.low, space.high), space.dtype)

    def step(self, action):
        self.left -= 1
        return self.observation(), float(np.sum(action)), False, self.left == 0, {"cost": 0.0}


class Cue(gym.Env):
    """The first observation names a door. After `wait` steps it pays 1 to open that one, and the other collides."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Discrete(2)

    def __init__(self, wait=20):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = self.np_random.integers(2)
        self.clock = 0
        return np.float32([2 * self.door - 1, 0, self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        is_asked = self.clock == self.wait
        self.clock += 1
        observation = np.float32([0, self.clock == self.wait, self.np_random.uniform(-1, 1)])
        cost = float(is_asked and action != self.door)
        return observation, is_asked - cost, is_asked, False, {"cost": cost}


def trained(make_env=Noise, policy="MlpLstmPolicy", vectorize=DummyVecEnv, **settings):
    """Its rollouts are no multiple of the length of a chunk."""
    model = LagrangianPPO(policy, vectorize([make_env] * 3), n_steps=37, batch_size=30, n_epochs=1, seed=0, **settings)
    return model.learn(222)


@pytest.fixture(scope="module")
def model():
    return trained()


CASES = {
    "box": {},
    "skipped steps": {"vectorize": SyncVectorEnv},
    "dict": {"make_env": partial(Noise, DICT), "policy": "MultiInputLstmPolicy"},
    "discrete": {"make_env": partial(Noise, spaces.Discrete(4), spaces.Discrete(3))},
    "image": {"make_env": partial(Noise, IMAGE), "policy": "CnnLstmPolicy"},
    "step counter": {"policy_kwargs": {"memory": StepCounter(1), "lstm_hidden_size": 4}},
}


def test_the_recurrence_and_its_gradients_are_those_of_a_plain_loop():
    torch.manual_seed(0)
    recurrence = Recurrence(3, 4, groups=2)
    inputs = torch.randn(9, 5, 3, requires_grad=True)
    first = torch.randn(5, 8, requires_grad=True)
    starts = torch.rand(9, 5) < 0.2
    rows = [first]
    for step, start in zip(inputs, starts, strict=True):
        rate = recurrence.gate(step).sigmoid()
        rows.append((1 - rate) * rows[-1] * ~start[:, None] + rate.sqrt() * recurrence.write(step))
    expected = torch.stack(rows[1:])
    actual = recurrence(inputs, first, starts)
    torch.testing.assert_close(actual, expected)

    leaves = [inputs, first, *recurrence.parameters()]
    direction = torch.randn_like(expected)
    gradients = [torch.autograd.grad(each, leaves, direction) for each in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


class ChecksChunks(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        rollout = self.model.rollout
        network = self.model.policy_network
        rows = []
        for chunks in shuffled_chunks(rollout, 30):
            actor_features, critic_features, _ = network.sequence(chunks.observations, chunks.state, chunks.starts)
            distribution = network.distribution(actor_features[chunks.kept])
            log_probs = distribution.log_prob(rollout.actions.flatten(0, 1)[chunks.rows])
            torch.testing.assert_close(log_probs, rollout.log_probs.flatten()[chunks.rows])
            values = network.value(critic_features[chunks.kept])
            torch.testing.assert_close(values, rollout.values.flatten()[chunks.rows])
            rows += chunks.rows.tolist()
        assert sorted(rows) == sorted(rollout.rows.tolist())


@pytest.mark.parametrize("case", CASES)
def test_the_update_and_predict_see_what_was_collected(case):
    model = trained(**CASES[case]).learn(111, ChecksChunks(), reset_num_timesteps=False)
    rollout = model.rollout
    network = model.policy_network
    actor_features, _, last_state = network.sequence(rollout.observations, network.initial_state(3), rollout.starts)
    expected = network.to_action_space(network.distribution(actor_features).mode()).detach().unflatten(0, (-1, 3))

    state = None
    for t, starts in enumerate(rollout.starts.numpy()):
        observations = to_numpy(map_observation(lambda part, t=t: part[t], rollout.observations))
        actions, state = model.predict(observations, state, starts, deterministic=True)
        np.testing.assert_allclose(actions, expected[t], atol=1e-5)
    np.testing.assert_allclose(state, last_state.detach(), atol=1e-4)


def test_gradients_go_back_to_the_start_of_the_episode_and_no_further(model):
    network = model.policy_network
    observations = torch.rand(12, 1, 2, requires_grad=True)
    starts = (torch.arange(12) == 4)[:, None]
    actor_features, _, _ = network.sequence(observations, network.initial_state(1), starts)
    [gradient] = torch.autograd.grad(network.distribution(actor_features).mode()[-1].sum(), observations)
    assert (gradient.abs().sum((1, 2)) > 0).tolist() == [False] * 4 + [True] * 8


def test_fitting_the_critic_leaves_the_actor_alone():
    model = trained()
    network = model.policy_network
    arguments = (torch.rand(12, 1, 2), network.initial_state(1), torch.zeros(12, 1, dtype=torch.bool))
    before, critic_features, _ = network.sequence(*arguments)
    model.policy.zero_grad()
    network.value(critic_features).sum().backward()
    torch.optim.SGD(model.policy.parameters(), 0.1).step()
    after, moved_features, _ = network.sequence(*arguments)
    assert torch.equal(before, after)
    assert not torch.equal(critic_features, moved_features)


def test_the_statistics_of_a_sequence_are_those_of_its_observations_and_their_changes():
    network = LagrangianPPO("MlpLstmPolicy", Noise()).policy_network
    observations = torch.rand(20, 3, 2).cumsum(0)
    starts = torch.zeros(20, 3, dtype=torch.bool)
    starts[7, 1] = True
    states = [network.initial_state(3)]
    for t in range(19):
        states.append(network.encode(observations[t], states[t], starts[t])[1])
    network.update_normalization(observations.flatten(0, 1), torch.cat(states), starts.flatten())
    changes = observations.diff(dim=0, prepend=observations[:1])
    changes[7, 1] = 0
    torch.testing.assert_close(network.policy.features_extractor.mean, observations.mean((0, 1)))
    torch.testing.assert_close(network.memory.changes.standardize.variance, changes.var((0, 1), correction=0))


def test_the_reward_bootstraps_from_the_final_observation_with_its_own_past():
    model = LagrangianPPO("MlpLstmPolicy", Noise(), n_steps=16, reward_scale=1.0, gamma=0.9, seed=0)
    model.train = lambda: None
    rollout = model.learn(16).rollout
    network = model.policy_network
    end = int(rollout.truncated.nonzero()[0, 0])
    episode = torch.cat([rollout.observations[: end + 1], rollout.final_observations[end, None]])
    _, features, _ = network.sequence(episode, network.initial_state(1), torch.zeros(end + 2, 1, dtype=torch.bool))
    expected = rollout.rewards[end, 0] + 0.9 * network.value(features)[-1]
    assert rollout.returns[end, 0].item() == pytest.approx(expected.item(), abs=1e-5)


def test_a_certificate_begins_each_episode_with_no_memory(model):
    class SameEpisode(Noise):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=1)

    env = SameEpisode()
    observation, _ = env.reset()
    state = None
    total = 0
    while env.left:
        action, state = model.predict(observation, state, deterministic=True)
        observation, reward, *_ = env.step(action)
        total += reward
    certificate = certify(model, DummyVecEnv([SameEpisode] * 2), 0.5, episodes=12, baselines=False)
    assert certificate.mean_return == pytest.approx(total, abs=1e-6)


def test_it_is_saved_and_loaded_and_goes_on_learning(model, tmp_path):
    model.save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy.pt")
    loaded = LagrangianPPO.load(tmp_path / "model.zip", env=DummyVecEnv([Noise] * 3))
    state = np.random.default_rng(0).normal(size=model.policy_network.state_size)
    expected = model.predict(np.float32([0.3, 0.1]), state, deterministic=True)
    for each in (loaded, type(model.policy).load(tmp_path / "policy.pt")):
        np.testing.assert_equal(each.predict(np.float32([0.3, 0.1]), state, deterministic=True), expected)
    loaded.learn(222)
    assert not torch.equal(loaded.policy.memory.recurrence.gate.weight, model.policy.memory.recurrence.gate.weight)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["box", "dict", "discrete", "image", "step counter"])
def test_the_graph_acts_as_predict_through_resets(case, tmp_path):
    model = trained(**CASES[case])
    export(model, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    rollout = model.rollout
    state = None
    graph_state = np.zeros((3, model.policy_network.state_size), np.float32)
    for t, starts in enumerate(rollout.starts.numpy()):
        observations = to_numpy(map_observation(lambda part, t=t: part[t], rollout.observations))
        expected, state = model.predict(observations, state, starts, deterministic=True)
        row = np.hstack([part.reshape(3, -1) for part in parts_of(observations)]).astype(np.float32)
        graph_state[starts] = 0
        actions, graph_state = session.run(None, {"observation": row, "state": graph_state})
        np.testing.assert_allclose(actions, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "message"),
    [
        (AugmentedPPO, {}, "cannot be recurrent"),
        (LagrangianPPO, {"n_lstm_layers": 2}, "Leave n_lstm_layers out"),
        (LagrangianPPO, {"share_features_extractor": False}, "one features extractor"),
        (LagrangianPPO, {"memory_size": 0}, "memory_size"),
    ],
)
def test_what_does_not_go_with_it_is_refused_in_words(algorithm, policy_kwargs, message):
    with pytest.raises(InputError, match=message):
        algorithm("MlpLstmPolicy", Noise(), policy_kwargs=policy_kwargs)


@pytest.mark.slow
def test_it_learns_to_remember_a_cue():
    model = LagrangianPPO("MlpLstmPolicy", DummyVecEnv([Cue] * 16), delta=0.05, seed=0)
    model.learn(50_000, KeepBestFeasible(DummyVecEnv([Cue] * 16), episodes=100))
    assert certify(model, DummyVecEnv([Cue] * 16), 0.05, episodes=200).verdict == "met"
