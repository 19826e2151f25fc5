"""The dual core's speed beside Cooper's, and how the sampled problem nears the true one."""

from functools import partial
from statistics import median
from timeit import timeit

import cooper
import numpy as np
import torch
from torch import nn

from saferl_dual.dual import Ascent, Augmented, Constraint, Dual, Pointwise
from saferl_dual.supervised import Require, quasi_newton, train
from saferl_dual.viz.figures import GREY, figure, logarithmic, to_png

BATCH = 256


class Peer(cooper.ConstrainedMinimizationProblem):
    """Minimise ‖x − 3‖² with each entry of x at most 1."""

    def __init__(self, multiplier):
        super().__init__()
        self.size = cooper.Constraint(cooper.ConstraintType.INEQUALITY, cooper.formulations.Lagrangian, multiplier)

    def compute_cmp_state(self, x, rows=None):
        violation = cooper.ConstraintState(x - 1, constraint_features=rows)
        return cooper.CMPState((x - 3).square().sum(), {self.size: violation})


def cooper_step(x, size=None, rate=0.05):
    """With a `size`, each step is on a random batch of that many multipliers."""
    kind = cooper.multipliers.IndexedMultiplier if size else cooper.multipliers.DenseMultiplier
    problem = Peer(kind(num_constraints=size or len(x)))
    ascent = torch.optim.SGD(problem.dual_parameters(), rate, maximize=True)
    both = cooper.optim.SimultaneousOptimizer(problem, torch.optim.SGD([x], 0.1), ascent)
    return problem.size.multiplier, lambda: both.roll({"x": x, "rows": size and torch.randint(size, x.shape)})


def our_step(x, size=None, rate=0.05):
    constraint = Pointwise(1.0, size, Ascent(rate)) if size else Constraint([1.0] * len(x), Ascent(rate))
    dual, descent = Dual(size=constraint), torch.optim.SGD([x], 0.1)

    def step():
        descent.zero_grad()
        ((x - 3).square().sum() + (dual.size(x, torch.randint(size, x.shape)) if size else dual.size(x))).backward()
        descent.step()
        dual.step()

    return constraint, step


def speed():
    """Whole steps, in turns, so that a drifting machine slows both alike."""
    cases = {"1 λ": (1, None), "1,000 λ": (1000, None)}
    cases |= {f"{BATCH} of {size:,} per-sample λ": (BATCH, size) for size in (10**4, 10**7)}
    result = {}
    for name, (length, size) in cases.items():
        steps = [make(torch.zeros(length, requires_grad=True), size)[1] for make in (our_step, cooper_step)]
        count = 5 if size == 10**7 else 100
        rounds = [[1e6 * timeit(step, number=count) / count for step in steps] for _ in range(31)]
        result[name] = {"ours": median(a for a, _ in rounds), "cooper": median(b for _, b in rounds)}
    return result


def sampled_gaps(count, seed):
    """Minimise E(θ − x)² with E(θ − z)² ≤ 2, for x ~ N(3, 1) and z ~ N(0, 1). The optimum is 5, at θ = 1."""
    x, z = torch.randn(2, count, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    model = nn.ParameterList([torch.zeros((), dtype=torch.float64)])

    def loss(model, values):
        return (model[0] - values).square()

    near = Require(loss, 2.0, data=[z], rule=Augmented(30.0))
    train(
        model,
        loss,
        [x + 3],
        {"near": near},
        steps=5,
        batch_size=None,
        optimizer=partial(quasi_newton, iterations=10),
        checks=1,
    )
    theta = model[0].item()
    return abs((theta - 3) ** 2 + 1 - 5), max(0.0, theta**2 + 1 - 2)


def pacc(folder, repeats=100):
    counts = [100, 400, 1600, 6400, 25_600]
    means = np.array([np.mean([sampled_gaps(count, count + seed) for seed in range(repeats)], 0) for count in counts])
    gaps = dict(zip(["optimality", "feasibility"], means.T, strict=True))
    with figure(width=5.5) as (drawn, [axes]):
        for name, values in gaps.items():
            axes.plot(counts, values, "o-", label=name)
        axes.plot(counts, np.power(counts, -0.5), ":", color=GREY, label="1/√N")
        for axis in (axes.xaxis, axes.yaxis):
            logarithmic(axis)
        axes.set(xlabel="Samples, N", ylabel="Mean gap")
        axes.legend()
    (folder / "pacc.png").write_bytes(to_png(drawn))
    return {
        name: {"gaps": each.tolist(), "slope": np.polyfit(np.log(counts), np.log(each), 1)[0]}
        for name, each in gaps.items()
    }
