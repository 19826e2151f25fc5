"""The certificate: fresh episodes, a count fixed beforehand, and exact bounds."""

import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from saferl_dual.envs.catalog import EnvSource, choose_engine, has_goals, task_name
from saferl_dual.envs.course import Scenario
from saferl_dual.envs.fidelity import native_warnings
from saferl_dual.errors import InputError, check_choice, check_count, check_probability
from saferl_dual.rl.evaluation import ACTION_MODES, Agent, agent_of, play
from saferl_dual.rl.planning import CONFIDENCE, check_delta, default_episodes
from saferl_dual.rl.seeds import MAX_EPISODES, MAX_SEED, Purpose, first_seed
from saferl_dual.stats.binomial import judge_probability
from saferl_dual.stats.verdicts import Finding, Verdict, joint_verdict


@dataclass(frozen=True)
class Certificate:
    """What fresh episodes showed about a policy. It covers this task, engine and action mode, and nothing else.

    `mean_goals` is None where the environment reports no `info["goals"]`. `course` is None on the task's own course.
    `warnings` says where the engine is known to differ from the real simulator.
    """

    task: str
    engine: str
    action_mode: str
    action_repeat: int
    episodes: int
    confidence: float
    seed: int
    mean_return: float
    return_std: float
    mean_cost: float
    mean_goals: float | None
    constraints: dict[str, Finding]
    course: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return joint_verdict(self.constraints.values())

    @property
    def estimate(self) -> float:
        """The share of episodes with a collision."""
        return self._first.estimate

    @property
    def lower(self) -> float:
        return self._first.lower

    @property
    def upper(self) -> float:
        return self._first.upper

    @property
    def _first(self) -> Finding:
        return next(iter(self.constraints.values()))

    def to_dict(self) -> dict[str, Any]:
        constraints = {name: asdict(found) | {"verdict": found.verdict} for name, found in self.constraints.items()}
        return asdict(self) | {"constraints": constraints, "verdict": self.verdict}


def certify(
    model: BaseAlgorithm | Agent,
    make_env: EnvSource,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    confidence: float = CONFIDENCE,
    action_mode: str = "mean",
    engine: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Certificate:
    """Test whether P(any collision in an episode) ≤ delta.

    Each call is one look. Calling again with other seeds until it says "met" voids the confidence.

    :param model: a `LagrangianPPO`, another SB3 model, or what `load_policy` returns.
    :param make_env: a function that makes a new environment, or a task's id.
    :param delta: by default the model's own.
    :param episodes: by default max(10,000, 100/δ) on the native engine and 50/δ elsewhere.
    :param seed: chooses the episodes, from a range that training and validation don't use. By default it is drawn.
    :param action_mode: "mean" takes the policy's mean or likeliest action; "sample" draws one, as training does.
    :param engine: "native" or "mujoco" for a Safety-Gymnasium id; by default the fastest.
    :param on_progress: called with the episodes finished and their total.
    """
    agent = agent_of(model)
    delta = getattr(model, "delta", None) if delta is None else delta
    if delta is None:
        raise InputError("This model has no δ of its own. Pass one: certify(model, make_env, delta=0.05).")
    check_delta(delta)
    check_probability("confidence", confidence)
    if confidence < 0.5:
        raise InputError(f"confidence must be 0.5 or more (0.95 means 95%), not {confidence!r}.")
    check_choice("action mode", action_mode, ACTION_MODES)
    engine = choose_engine(make_env, engine)
    episodes = default_episodes(delta, engine) if episodes is None else episodes
    check_count("episodes", episodes, MAX_EPISODES)
    seed = secrets.randbits(32) if seed is None else seed
    check_count("seed", seed, MAX_SEED, least=0)

    played = play(agent, make_env, engine, episodes, first_seed(seed, Purpose.CERTIFICATE), action_mode, on_progress)
    totals = played.totals
    return Certificate(
        task=task_name(make_env),
        engine=engine,
        action_mode=action_mode,
        action_repeat=agent.action_repeat,
        episodes=int(episodes),
        confidence=float(confidence),
        seed=int(seed),
        mean_return=float(totals.reward.mean()),
        return_std=float(totals.reward.std(correction=0)),
        mean_cost=float(totals.cost.mean()),
        mean_goals=float(totals.goals.mean()) if played.reports_goals and has_goals(make_env) else None,
        constraints={"collision": judge_probability(int(totals.collided.sum()), episodes, float(delta), confidence)},
        course=asdict(make_env.course) if isinstance(make_env, Scenario) and make_env.course else None,
        warnings=native_warnings(task_name(make_env)) if engine == "native" else (),
    )
