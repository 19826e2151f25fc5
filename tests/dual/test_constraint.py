import math
import subprocess
import sys

import pytest
import torch

from saferl_dual.dual import PI, Ascent, Constraint, Dual, Multiplicative, Pointwise


def test_the_surrogate_gives_gradients_and_the_exact_value_moves_the_multiplier():
    constraint, x = Constraint(1.0, Ascent(1.0), initial=2), torch.tensor(0.0, requires_grad=True)
    penalty = constraint(3 * x, exact=5.0)
    constraint.step()
    penalty.backward()
    assert (penalty.item(), x.grad.item(), constraint.multiplier.item()) == (-2, 6, 6)


def test_a_step_takes_the_mean_of_what_was_recorded():
    constraint = Constraint(0.0, Ascent(1.0))
    constraint(torch.tensor(1.0))
    constraint(torch.tensor(3.0))
    constraint.step()
    assert constraint.multiplier == 2


@pytest.mark.parametrize("rule", [Ascent(), PI(), Multiplicative()])
def test_no_evidence_no_step(rule):
    constraint = Constraint(0.1, rule, initial=1)
    constraint.step()
    constraint.record(math.nan)
    constraint.step()
    constraint.eval()(torch.tensor(9.0))
    constraint.step()
    assert constraint.multiplier == 1


def test_saved_state_continues_exactly():
    def fresh():
        return Dual(a=Constraint(0.1, PI()), b=Constraint([0.1, 0.2], Multiplicative(kp=0.5), initial=1))

    def advance(dual, values):
        for value in values:
            dual.a.record(value)
            dual.b.record(torch.tensor([value, value]))
            dual.step()

    first, second = fresh(), fresh()
    advance(first, [0.5, 0.0, 0.3])
    second.load_state_dict(first.state_dict())
    for dual in (first, second):
        advance(dual, [0.2, 0.4])
    assert torch.equal(first.multipliers, second.multipliers)
    assert second.a.history.values.tolist() == pytest.approx([0.5, 0, 0.3, 0.2, 0.4])
    assert not list(first.parameters())
    assert first.double().multipliers.dtype == torch.float64


def test_history_keeps_the_latest_steps_in_order():
    constraint = Constraint(0.0, history=3)
    for value in range(5):
        constraint.record(value)
        constraint.step()
    assert constraint.history.values.tolist() == [2, 3, 4]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="mean over the batch"):
        Constraint(0.1)(torch.zeros(8))
    with pytest.raises(ValueError, match="another name"):
        Dual(step=Constraint(0.1))
    with pytest.raises(TypeError, match="must be a Constraint"):
        Dual(gap=0.1)


def test_importing_the_core_loads_no_rl_library():
    code = "import sys, saferl_dual.dual; print({'stable_baselines3', 'gymnasium', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_parts_are_weighted_by_their_rows_and_an_empty_one_is_left_out():
    constraint, values = Constraint(1.0, Ascent(1.0), initial=1), torch.tensor([2.0, 2, 2, 6], requires_grad=True)
    penalty = sum(constraint(part.mean(), rows=len(part)) for part in (values[:3], values[:0], values[3:]))
    constraint.step()
    penalty.backward()
    assert (constraint.multiplier.item(), penalty.item(), values.grad.sum().item()) == pytest.approx((3, 6, 2))


@pytest.mark.parametrize(("value", "message"), [(math.nan, "no finite"), (math.inf, "no finite"), (None, "not meas")])
def test_a_requirement_that_cannot_move_its_multiplier_says_so(value, message):
    def run():
        constraint = Constraint([1.0, 1.0])
        for _ in range(100):
            if value:
                constraint(torch.tensor([2.0, value]))
            constraint.step()

    with pytest.warns(UserWarning, match=message):
        run()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_multiplier_keeps_its_precision_in_a_module_that_is_cast(dtype):
    dual = torch.nn.Sequential(Dual(limit=Constraint(1.001))).to(dtype)[0]
    for _ in range(500):
        dual.limit(torch.tensor(1.25, dtype=dtype))
        dual.step()
    assert dual.multipliers.item() == pytest.approx(500 * 0.01 * 0.249, rel=1e-4)


def test_a_pointwise_constraint_is_not_compiled_again_at_each_step():
    graphs, counts, each = [], [], Pointwise(0.0, 8, Ascent(1.0))
    compiled = torch.compile(each, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(4):
        for rows in torch.arange(8).split(4):
            compiled(torch.ones(4), rows.clone())
        each.step()
        counts.append(len(graphs))
    assert (counts, each.multiplier.tolist()) == ([counts[0]] * 4, [4] * 8)


def test_accumulating_under_torch_compile_compiles_once():
    graphs, constraint = [], Constraint(1.0, Ascent(1.0))
    compiled = torch.compile(constraint, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    for value in (2.0, 3.0, 4.0):
        compiled(torch.tensor(value))
    constraint.step()
    assert (len(graphs), constraint.multiplier.item()) == (1, 2)
