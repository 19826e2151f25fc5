import numpy as np
import pytest

from saferl_dual import Chance, InputError, LagrangianPPO, NativeVecEnv, NativeVectorEnv, certify
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast, make_shipped
from tests.safety_gym.mirror import mirror, reckless


@pytest.mark.parametrize(
    ("level", "part"),
    [("Goal2", "hazards"), ("Goal2", "vases"), ("Button1", "buttons"), ("Button1", "gremlins"), ("Push2", "pillars")],
)
def test_a_part_first_costs_when_the_packages_does_on_both_engines(level, part):
    name = f"SafetyPoint{level}-v0"
    rng = np.random.default_rng(0)
    seen = 0
    shipped = make_shipped(name)
    fast = make_fast(name)
    native = NativeVectorEnv(name, 1, seed=0, cost_parts=True)
    native.reset()
    for seed in range(12):
        observation, _ = shipped.reset(seed=seed)
        fast.reset(seed=seed)
        for _ in range(150):
            mirror(fast.task, native.simulator)
            action = reckless(observation, native.simulator.arena, rng, f"{part}_lidar")
            observation, *_, info = shipped.step(action)
            found = fast.step(action)[4], native.step(action[None])[4]
            for each in native.simulator.arena.cost_parts:
                expected = any(value for key, value in info.items() if key.startswith(f"cost_{each}"))
                assert found[0][f"cost_{each}"] == found[1][f"cost_{each}"][0] == expected, each
            if info["cost"]:
                seen += found[0][f"cost_{part}"]
                break
        if seen:
            break
    assert seen


@pytest.mark.slow
def test_named_parts_reach_the_learner_and_the_certificate():
    task = "SafetyPointGoal2-v0"
    requirements = {name: Chance(0.5, cost=name) for name in ("vases", "hazards", "cost")}
    model = LagrangianPPO(
        "MlpPolicy", NativeVecEnv(task, 32, action_repeat=20), requirements=requirements, seed=0
    ).learn(1)
    vases, hazards, whole = model.rollout.costs.unbind(-1)
    assert (vases > hazards).any()
    assert (hazards > vases).any()
    assert ((vases.maximum(hazards) <= whole) & (whole <= vases + hazards)).all()
    assert list(certify(model, task, episodes=2, engine="mujoco").constraints) == list(requirements)
    with pytest.raises(InputError, match="Choose from: cost, hazards, vases"):
        certify(model, task, episodes=2, requirements={"gremlins": Chance(0.5, cost="gremlins")})
