import cvxpy as cp
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from saferl_dual.dual import Ascent, Augmented
from saferl_dual.errors import InputError
from saferl_dual.supervised import Require, quasi_newton, train


def group(seed, weights, count=400):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 2))
    return torch.tensor(X).float(), torch.tensor(X @ weights + 0.1 * rng.normal(size=count)).float()


MAIN = group(0, [1, 0])
OTHER = group(1, [0, 1], 200)


def line():
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def error(model, x, y):
    return (model(x)[:, 0] - y).square()


def optimum(bound):
    w = cp.Variable(2)
    main, other = (cp.sum_squares(x.numpy() @ w - y.numpy()) / len(y) for x, y in (MAIN, OTHER))
    required = other <= bound
    best = cp.Problem(cp.Minimize(main), [required]).solve("CLARABEL")
    return best, required.dual_value


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        lambda rows: [each.double().numpy() for each in rows],
        lambda rows: TensorDataset(*rows),
        lambda rows: DataLoader(TensorDataset(*rows), 150),
        lambda rows: lambda: rows,
    ],
    ids=["tensors", "arrays", "dataset", "loader", "function"],
)
def test_reaches_the_solvers_optimum_from_any_kind_of_data(form):
    required = {"other": Require(error, 0.5, data=form(OTHER))}
    solution = train(line(), error, form(MAIN), required, steps=300, learning_rate=0.05)
    best, price = optimum(0.5)
    assert solution.feasible
    assert error(solution.model, *OTHER).mean().item() == pytest.approx(solution.constraints["other"].value)
    assert solution.objective == pytest.approx(best, rel=0.05)
    assert solution.constraints["other"].multiplier == pytest.approx(price, rel=0.15)


def test_the_best_feasible_iterate_is_kept_where_the_last_is_not():
    """Minimising t with t ≥ ½ on [0, 1] swings from end to end."""
    model = nn.ParameterList([torch.zeros(())])
    required = {"floor": Require(lambda model: -model[0].sigmoid(), -0.5, rule=Ascent(0.5))}
    solution = train(model, lambda model: model[0].sigmoid(), (), required, steps=120, checks=120, learning_rate=0.3)
    feasible = [check for check in solution.history if check.feasible]
    assert 0 < len(feasible) < 120
    assert model[0].sigmoid().item() == pytest.approx(min(check.objective for check in feasible))
    assert 0.499 < solution.objective < 0.6


def test_a_fixed_penalty_solves_the_weighted_problem():
    solution = train(
        line(),
        error,
        MAIN,
        {"other": Require(error, 0.1, data=OTHER)},
        penalty=1.0,
        steps=2,
        batch_size=None,
        optimizer=quasi_newton,
    )
    X, y = (np.concatenate([rows[k].numpy() / len(rows[k]) ** 0.5 for rows in (MAIN, OTHER)]) for k in (0, 1))
    assert solution.model.weight.detach().numpy()[0] == pytest.approx(np.linalg.lstsq(X, y)[0], abs=1e-3)
    assert not solution.feasible
    assert solution.infeasible == []


def test_names_what_cannot_be_met_and_resilience_meets_it():
    def required(**options):
        return {"step": Require(error, 0.001, data=OTHER, **options), "loose": Require(error, 9.0)}

    assert train(line(), error, MAIN, required(), steps=300, learning_rate=0.05, batch_size=None).infeasible == ["step"]
    solution = train(line(), error, MAIN, required(relax=0.1), steps=400, learning_rate=0.05, batch_size=None)
    assert solution.constraints["step"].relaxation == pytest.approx(
        solution.constraints["step"].value - 0.001, rel=0.03
    )


@pytest.mark.parametrize(("bound", "named"), [(0.001, ["other"]), (0.1, ["other", "main"])])
def test_a_requirement_that_is_only_dragged_over_its_bound_is_not_named(bound, named):
    required = {"other": Require(error, bound, data=OTHER), "main": Require(error, 0.1)}
    solution = train(line(), error, MAIN, required, steps=400, learning_rate=0.05, batch_size=None)
    assert not any(each.satisfied for each in solution.history[-1].constraints.values())
    assert solution.infeasible == named


def test_a_held_out_verdict():
    def misses(model, x, y):
        return error(model, x, y), error(model, x, y) > 1

    required = {
        "mean": Require(lambda *batch: error(*batch).clamp(max=20), 0.5, data=OTHER, target=0.3, value_range=(0, 20)),
        "share": Require(misses, 0.2, data=OTHER, value_range=(0, 1)),
        "every": Require(error, 5.0, data=OTHER, pointwise=True, rule=Augmented()),
    }
    solution = train(line(), error, MAIN, required, steps=200, learning_rate=0.05, keep_best=False)
    fresh = group(2, [0, 1], 5000)
    found = solution.judge(fresh)
    assert found.verdict == "met"
    assert found.constraints["share"].estimate == pytest.approx(
        (error(solution.model, *fresh) > 1).float().mean().item()
    )
    assert solution.judge({"mean": group(3, [0, 2], 500)}).verdict == "not_met"
    assert solution.judge({"share": group(3, [0, 1], 5)}).verdict == "undecided"
    twice = tuple(part[error(solution.model, *fresh).argmin().repeat(2)] for part in fresh)
    assert solution.judge({"mean": twice}).verdict == "undecided"


def test_it_repeats_and_leaves_the_callers_random_numbers_alone(capsys):
    models = line(), line()
    before = torch.get_rng_state()
    first, second = (
        train(each, error, MAIN, {"é": Require(error, 1.0)}, steps=4, batch_size=8, progress=True) for each in models
    )
    assert first.objective == second.objective
    assert torch.get_rng_state().equal(before)
    assert "step 4 of 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "required", "message"),
    [
        ((MAIN[0], OTHER[1]), Require(error, 1.0), "equally many rows"),
        ((MAIN[0] / 0, MAIN[1]), Require(error, 1.0), "not finite"),
        (MAIN, Require(error, [1.0, 2.0]), "2 bounds"),
        (MAIN, Require(lambda *_: 1.0, 1.0), "must return a tensor"),
        (MAIN, Require(lambda *batch: error(*batch) / 0, 1.0), "not finite after"),
        (MAIN, 0.5, "must be a Require"),
        (lambda: MAIN, Require(error, 1.0, pointwise=True), "tell its rows apart"),
        (iter([MAIN]), Require(error, 1.0), "must be tensors"),
    ],
)
def test_bad_input_is_named(data, required, message):
    with pytest.raises(InputError, match=message):
        train(line(), error, data, {"it": required}, steps=1)


@pytest.mark.parametrize(("unit", "other_unit"), [(1e-6, 1), (1, 1e6), (1e-6, 1e-6)])
def test_the_default_rule_serves_any_units(unit, other_unit):
    required = {"other": Require(lambda *batch: other_unit * error(*batch), 0.5 * other_unit, data=OTHER)}
    solution = train(line(), lambda *batch: unit * error(*batch), MAIN, required, batch_size=None, steps=500)
    assert solution.objective / unit == pytest.approx(optimum(0.5)[0], rel=0.03)
    assert solution.constraints["other"].value / other_unit <= 0.5005


@pytest.mark.parametrize(("kind", "batch_size"), [("equality", None), ("pointwise", 64)])
def test_the_default_rules_of_equalities_and_rows(kind, batch_size):
    w = cp.Variable(2)
    x, y = (each.numpy() for each in MAIN)
    if kind == "equality":
        constraint = cp.sum(w) == 2
        required = Require(lambda model, *_: model.weight.sum(), 2.0, equality=True)
    else:
        constraint = x @ w <= 2
        required = Require(lambda model, x, _: model(x)[:, 0], 2.0, pointwise=True)
    best = cp.Problem(cp.Minimize(cp.sum_squares(x @ w - y) / len(y)), [constraint])
    solution = train(line(), error, MAIN, {kind: required}, batch_size=batch_size)
    assert solution.feasible
    assert solution.objective == pytest.approx(best.solve("CLARABEL"), rel=0.1)


def test_a_target_over_the_bound_and_nameless_requirements_are_refused():
    with pytest.raises(InputError, match="not be above the bound"):
        Require(error, 0.5, target=0.6)
    with pytest.raises(InputError, match="by name"):
        train(line(), error, MAIN, [Require(error, 0.5)])


@pytest.mark.parametrize("has_stragglers", [True, False])
def test_a_measure_may_return_only_its_groups_rows(has_stragglers):
    def error(model, x, y, inside):
        return (model(x)[:, 0] - y) ** 2

    def of_group(model, x, y, inside):
        return error(model, x, y, inside)[inside]

    inside = torch.arange(4096) < 400
    y = inside.float()
    inside[1024::256] = has_stragglers
    data = (torch.zeros(4096, 1), y, inside)
    model = nn.Linear(1, 1)
    said = train(model, error, data, {"group": Require(of_group, 0.3)}, steps=200).constraints["group"]
    assert said.value == pytest.approx(of_group(model, *data).mean().item())
    assert said.satisfied
