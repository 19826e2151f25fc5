"""Finding out by experiment whether a policy's action depends on more than the present observation."""

from dataclasses import replace
from itertools import islice

import torch

from saferl_dual.envs.adapters import as_batched
from saferl_dual.evaluation.episodes import EvaluationSettings, decisions, opened
from saferl_dual.evaluation.policies import HasMemory, Policy
from saferl_dual.evaluation.runner import Disturbance, PolicyRunner

_MOST_DECISIONS = 500


def has_memory(policy: Policy, settings: EvaluationSettings) -> bool:
    """Runs an episode, shows the policy its observations again in reverse, and looks for another answer.

    A policy that acts at random is taken for one with a memory.
    """
    settings = replace(settings, action_mode="mean")
    try:
        with opened(policy, settings) as envs:
            steps = list(islice(decisions(policy, envs, settings), _MOST_DECISIONS))
            repeat = as_batched(envs).action_repeat
            runner = PolicyRunner(policy, envs, repeat, sample=False, disturbance=Disturbance())
            starts = torch.ones(envs.num_envs, dtype=torch.bool, device=policy.device)
            no_repeats = torch.zeros(envs.num_envs, device=policy.device)
            for step in reversed(steps[:: (policy.action_repeat or repeat) // repeat]):
                again = runner(step.seen, starts, no_repeats)
                if not torch.allclose(again.double(), step.sent.double()):
                    return True
                starts = torch.zeros_like(starts)
    except HasMemory:
        return True
    return False
