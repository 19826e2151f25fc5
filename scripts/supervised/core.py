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
    """Return Cooper's multiplier and a function that takes a step. With a `size`, it steps a random batch of them."""
    if size is None:
        multiplier = cooper.multipliers.DenseMultiplier(num_constraints=len(x))
    else:
        multiplier = cooper.multipliers.IndexedMultiplier(num_constraints=size)
    problem = Peer(multiplier)
    ascent = torch.optim.SGD(problem.dual_parameters(), rate, maximize=True)
    optimizer = cooper.optim.SimultaneousOptimizer(problem, torch.optim.SGD([x], 0.1), ascent)

    def step():
        rows = None
        if size is not None:
            rows = torch.randint(size, x.shape)
        return optimizer.roll({"x": x, "rows": rows})

    return multiplier, step


def our_step(x, size=None, rate=0.05):
    """Return our constraint and a function that takes the same step."""
    if size is None:
        constraint = Constraint([1.0] * len(x), Ascent(rate))
    else:
        constraint = Pointwise(1.0, size, Ascent(rate))
    dual = Dual(size=constraint)
    descent = torch.optim.SGD([x], 0.1)

    def step():
        descent.zero_grad()
        if size is None:
            penalty = dual.size(x)
        else:
            penalty = dual.size(x, torch.randint(size, x.shape))
        ((x - 3).square().sum() + penalty).backward()
        descent.step()
        dual.step()

    return constraint, step


def speed():
    """Return the median microseconds of a step. The two take turns, so that a drifting machine slows both alike."""
    # The length of x, the number of per-sample multipliers, and the steps that are timed together.
    cases = {
        "1 λ": (1, None, 100),
        "1,000 λ": (1000, None, 100),
        f"{BATCH} of 10,000 per-sample λ": (BATCH, 10**4, 100),
        f"{BATCH} of 10,000,000 per-sample λ": (BATCH, 10**7, 5),
    }
    result = {}
    for name, (length, size, count) in cases.items():
        _, ours = our_step(torch.zeros(length, requires_grad=True), size)
        _, theirs = cooper_step(torch.zeros(length, requires_grad=True), size)
        our_times = []
        their_times = []
        for _ in range(31):
            our_times.append(1e6 * timeit(ours, number=count) / count)
            their_times.append(1e6 * timeit(theirs, number=count) / count)
        result[name] = {"ours": median(our_times), "cooper": median(their_times)}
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
    optimality_gap = abs((theta - 3) ** 2 + 1 - 5)
    feasibility_gap = max(0.0, theta**2 + 1 - 2)
    return optimality_gap, feasibility_gap


def pacc(folder, repeats=100):
    counts = [100, 400, 1600, 6400, 25_600]
    means = []
    for count in counts:
        means.append(np.mean([sampled_gaps(count, count + seed) for seed in range(repeats)], 0))
    optimality, feasibility = np.transpose(means)
    gaps = {"optimality": optimality, "feasibility": feasibility}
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
