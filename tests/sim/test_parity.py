import numpy as np
import pytest
from scipy.stats import ks_2samp

from saferl_dual.envs.safety import make_fast, make_shipped
from saferl_dual.sim.simulator import Simulator
from saferl_dual.sim.tasks import TASKS
from tests.sim.mirror import mirror, object_positions, towards_goal


@pytest.mark.parametrize("name", TASKS)
def test_one_step_from_mujocos_states(name):
    env, simulator, rng = make_shipped(name), Simulator(TASKS[name], 1), np.random.default_rng(0)
    task = env.unwrapped.task
    compared = goals = costs = 0
    for seed in range(2):
        observation, _ = env.reset(seed=seed)
        simulator.reset(seed)
        for _ in range(999):
            mirror(task, simulator)
            action = towards_goal(observation, rng)
            observation, reward, _, _, info = env.step(action)
            simulator.step(action[None])
            if hasattr(task, "vases") and task.agent.dist_xy(task.vases.pos[0]) < 0.45:
                continue
            outcome, same = simulator.outcomes[0], np.ones(len(observation), bool)
            # A reached goal moves to a random place.
            same[12:28] = not outcome["goals"]
            assert simulator.observations[0][same] == pytest.approx(observation[same], abs=1e-6)
            assert outcome["reward"] == pytest.approx(reward, abs=1e-6)
            assert (outcome["cost"], outcome["goals"]) == (info["cost"], "goal_met" in info)
            compared, goals, costs = compared + 1, goals + outcome["goals"], costs + outcome["cost"]
    assert compared > 1200
    assert goals >= 5
    assert costs > 10 or name.endswith("0-v0")


def layout_statistics(robot, heading, objects):
    from_robot, from_goal = (np.linalg.norm(objects - point, axis=1) for point in (robot, objects[0]))
    apart = np.linalg.norm(objects[:, None] - objects, axis=2)
    statistics = [*robot, np.abs(robot).max(), heading, *objects[0], from_robot[0], from_robot.min(), from_goal[-1]]
    return [*statistics, np.abs(objects).max(), np.sort(from_goal)[:2].sum(), apart.mean()]


@pytest.mark.parametrize("name", TASKS)
def test_layouts_have_the_same_distribution(name):
    env, simulator, real = make_fast(name), Simulator(TASKS[name], 10_000), []
    task = env.unwrapped.task
    for seed in range(500):
        env.reset(seed=seed)
        objects = object_positions(task, simulator.task.groups)
        real.append(layout_statistics(task.agent.pos[:2], np.arctan2(*task.agent.mat[1::-1, 0]), objects))
    simulator.reset(0)
    native = [
        layout_statistics(
            np.array([world["x"], world["y"]]),
            np.arctan2(world["sin"], world["cos"]),
            np.c_[world["object_x"], world["object_y"]][: len(objects)],
        )
        for world in simulator.worlds
    ]
    assert ks_2samp(real, native).pvalue.min() > 1e-3
