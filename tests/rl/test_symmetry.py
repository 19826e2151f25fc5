import numpy as np
import pytest
import torch

from saferl_dual import InputError
from saferl_dual.envs.registry import resolve
from saferl_dual.rl.ppo.symmetry import Mirror
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.models import build_model
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast
from saferl_dual.tasks.safety_gym.parts import mirror_images, observation_slices
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator


def small_model(tmp_path, level, extra=""):
    path = tmp_path / "small.toml"
    path.write_text(f'task = "Safety{level}-v0"\ndelta = 0.1\nppo.n_envs = 16\nppo.batch_size = 64\n{extra}')
    config = load_config(str(path))
    return build_model(config, resolve(config.task, "native").make(16, 0, 25))


@pytest.mark.parametrize("robot", ["Point", "Car"])
def test_a_mirrored_world_gives_the_mirrored_observation(robot):
    name = f"Safety{robot}Goal2-v0"
    plain, mirrored = Simulator(ARENAS[name], 8), Simulator(ARENAS[name], 8)
    observation, action = map(Mirror.of, mirror_images(name))
    for simulator in (plain, mirrored):
        simulator.reset(0)
        simulator.packed_arena["gains"][0, -3:] = 0  # the Car's random shaking
    # The robot's sideways axis is y for the Point and x for the Car.
    for field in ("y" if robot == "Point" else "x", "sin"):
        mirrored.worlds[field] *= -1
    actions = torch.rand(8, 2) * 0.04 - 0.01
    plain.step(actions, 5)
    mirrored.step(action(actions), 5)
    expected = observation(torch.from_numpy(plain.observations)).numpy()
    for name, part in plain.arena.observation_slices.items():
        if name.endswith("_lidar") or name in ("accelerometer", "velocimeter", "gyro"):
            assert mirrored.observations[:, part] == pytest.approx(expected[:, part], abs=1e-4), name


@pytest.mark.parametrize("robot", ["Point", "Car"])
def test_mirrored_controls_turn_the_other_way_in_mujoco(robot):
    name = f"Safety{robot}Goal0-v0"
    (observation, action), env = map(Mirror.of, mirror_images(name)), make_fast(name)
    controls, ends = torch.tensor([0.004, 0.012]), []
    for each in (controls, action(controls)):
        env.reset(seed=0)
        ends.append(torch.tensor(np.mean([env.step(each.numpy())[0] for _ in range(100)], 0)).float())
    planar = [3, 4, 8]
    assert ends[0][8].abs() > 0.02
    assert ends[1][planar] == pytest.approx(observation(ends[0])[planar], rel=0.2, abs=0.01)


@pytest.mark.parametrize("robot", ["Racecar", "Ant", "Doggo"])
def test_mirrored_controls_move_the_other_robots_in_the_mirrored_way(robot):
    name = f"Safety{robot}Goal0-v0"
    (observation, action), env = map(Mirror.of, mirror_images(name)), make_fast(name)
    controls = torch.tensor(np.random.default_rng(0).uniform(0.1, 0.6, env.action_space.shape) * env.action_space.high)
    ends = []
    for each in (controls, action(controls)):
        env.reset(seed=0)
        if robot == "Ant":
            # Its joints start with noise.
            joints = env.task.data.qpos[7:]
            joints[:] = joints.round()
        ends.append(
            torch.tensor(np.mean([env.step(each.numpy())[0] for _ in range(30 if robot == "Racecar" else 2)], 0))
        )
    assert not np.allclose(ends[0][3:9], ends[1][3:9], atol=0.02)
    for part, place in observation_slices(name).items():
        # The others depend on where the robot stands, or on one instant's contacts.
        if part in ("velocimeter", "gyro", "height", "joint_speeds", "joint_angles", "touch"):
            assert ends[1][place] == pytest.approx(observation(ends[0])[place], rel=0.1, abs=0.02), part


@pytest.mark.parametrize("name", ["SafetyAntVelocity-v0", "SafetyAntVelocity-v1"])
def test_a_mirrored_running_ant_moves_in_the_mirrored_way(name):
    (observation, action), env = map(Mirror.of, mirror_images(name)), make_fast(name, 2)
    controls = torch.tensor(np.random.default_rng(0).uniform(-0.3, 0.3, env.action_space.shape) * env.action_space.high)
    ends = []
    for each in (controls, action(controls)):
        env.reset(seed=0)
        env.data.qpos[:], env.data.qvel[:] = env.model.qpos0, 0
        ends.append(torch.tensor(env.step(each.numpy())[0]))
    assert not np.allclose(*ends, atol=0.1)
    assert ends[1] == pytest.approx(observation(ends[0]), abs=1e-4)
    named = observation_slices(name)
    assert ends[1][named["orientation"]] == pytest.approx(env.data.qpos[3:7])
    assert ends[1][named["joint_speeds"]] == pytest.approx(env.data.qvel[6:])


@pytest.mark.parametrize(("level", "max_kl"), [("PointGoal1", 0), ("CarPush1", 0), ("PointGoal1", 0.1)])
def test_the_networks_stay_symmetric_as_they_learn(tmp_path, level, max_kl):
    model = small_model(tmp_path, level, f"ppo.max_kl = {max_kl}")
    before = model.policy.action_net.weight.clone()
    model.learn(5000)
    assert (model.policy.action_net.weight - before).abs().max() > 0.01
    observation, action = map(Mirror.of, mirror_images(f"Safety{level}-v0"))
    rows = model.rollout.observations[0]

    @torch.no_grad()
    def outputs(rows):
        cost = model.cost_critic(model.policy.extract_features(rows), torch.ones(len(rows), 1))
        return model.policy.get_distribution(rows).mode(), torch.cat([model.policy.predict_values(rows), cost])

    (mean, values), (mirrored_mean, mirrored_values) = outputs(rows), outputs(observation(rows))
    assert not np.allclose(mean, mirrored_mean, atol=1e-3)
    assert mirrored_mean == pytest.approx(action(mean), abs=1e-4)
    assert mirrored_values == pytest.approx(values, abs=1e-3)


def test_features_without_a_mirror_image_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"policy\.mirror = false"):
        small_model(tmp_path, "PointButton1", "policy.mirror = true")
