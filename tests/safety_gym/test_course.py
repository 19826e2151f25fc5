from contextlib import closing

import numpy as np
import pytest

from saferl_dual import InputError, NativeVecEnv
from saferl_dual.envs.registry import engine_for
from saferl_dual.tasks.safety_gym.course import Course, Group, Scenario, lay_out
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS, Aim
from saferl_dual.tasks.safety_gym.task import SafetyGymTask
from tests.safety_gym.test_parity import assert_same_layouts

GOAL, BUTTON, PUSH = (f"SafetyPoint{level}-v0" for level in ("Goal1", "Button1", "Push2"))


def test_both_engines_draw_the_same_layouts():
    objects = {"hazards": Group(12, 0.25, ((0, 0), (0.5, 0))), "vases": Group(count=3)}
    layout = lay_out(Scenario(GOAL, Course(extent=2.5, robot=(-1, 1), objects=objects)))
    assert_same_layouts(make_fast(GOAL, layout=layout), layout)


def test_a_fixed_course_runs_alike_on_both_engines():
    """The goal stays where it is, so reaching it ends the episode. A hazard lies in the way of most headings."""
    objects = {"goal": Group(size=0.4, places=((1.2, 0),)), "hazards": Group(1, 0.5, ((0, 0),)), "vases": Group(0)}
    scenario = Scenario(GOAL, Course(robot=(-1, 0), objects=objects))
    totals = []
    for engine in ("native", "mujoco"):
        with closing(engine_for(SafetyGymTask(GOAL, scenario.course), engine).make(1, 0)) as env:
            env.seed(0)
            observation = env.reset()
            done = [False]
            total = np.zeros(3)
            while not done[0]:
                bearing = (np.argmax(observation[0, 12:28]) + 8.5) % 16 - 8
                observation, reward, done, infos = env.step(np.float32([[0.02 * (abs(bearing) < 1), bearing]]))
                total += reward[0], infos[0]["cost"], infos[0]["goals"]
            assert not infos[0]["TimeLimit.truncated"]
            assert not observation[0, 44:].any()
            totals.append(total)
    assert totals[0] == pytest.approx([2.2 - 0.4 + 1, totals[1][1], 1], rel=0.15)
    assert totals[1] == pytest.approx(totals[0], rel=0.15)


def test_a_robot_with_no_native_form_has_courses_too():
    name = "SafetyRacecarGoal1-v0"
    env = make_fast(name, layout=lay_out(Scenario(name, Course(objects={"hazards": Group(count=2, size=0.4)}))))
    env.reset(seed=0)
    assert (len(env.task.hazards.pos), env.task.model.geom("hazard1").size[0]) == (2, 0.4)


@pytest.mark.parametrize("name", [name for name, task in ARENAS.items() if task.aim != Aim.CIRCLE])
def test_every_stock_course_counts_as_placeable(name):
    assert lay_out(Scenario(name, Course())) == ARENAS[name]


@pytest.mark.parametrize(
    ("name", "course", "message"),
    [
        (GOAL, Course(extent=0.8), "cannot be placed"),
        (GOAL, Course(extent=0.1), "cannot be placed"),
        (GOAL, Course(objects={"hazards": Group(count=46)}), "cannot be placed"),
        (GOAL, Course(extent=9, objects={"hazards": Group(count=48)}), "the limit is 48"),
        (GOAL, Course(objects={"hazard": Group(count=2)}), "Did you mean 'hazards'"),
        (GOAL, Course(objects={"pillars": Group(count=2)}), "Choose from: goal, hazards, vases"),
        (GOAL, Course(objects={"hazards": Group(places=((0, 0), (0.1, 0)))}), "more than 0.36 apart"),
        (GOAL, Course(robot=(0, 0), objects={"hazards": Group(places=((0.3, 0),))}), "robot at"),
        (GOAL, Course(objects={"hazards": Group(places=((9, 0),))}), "raise course.extent"),
        (GOAL, Course(robot=(1,)), r"must be \[x, y\]"),
        (GOAL, Course(objects={"hazards": Group(count=1, places=((0, 0), (1, 0)))}), "Raise the count"),
        (PUSH, Course(objects={"push_box": Group(count=2)}), "exactly one"),
        (BUTTON, Course(objects={"buttons": Group(count=0)}), "needs a button"),
        ("SafetyPointCircle1-v0", Course(extent=2), "Goal, Button or Push"),
    ],
)
def test_a_bad_course_is_refused(name, course, message):
    with pytest.raises(InputError, match=message):
        NativeVecEnv(Scenario(name, course), 1)
