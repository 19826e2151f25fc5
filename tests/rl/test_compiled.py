"""The kernels of rl/ppo/compiled against NumPy, and against the plain update with autograd."""

from copy import deepcopy
from itertools import pairwise

import numba
import numpy as np
import pytest
import torch
from torch import nn

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv
from saferl_dual.envs.kernels.engine import use_threads
from saferl_dual.hardware import torch_threads
from saferl_dual.rl.ppo.compiled.networks import CompiledPerceptron
from saferl_dual.rl.ppo.compiled.optimizer import CompiledSoap
from saferl_dual.rl.ppo.compiled.update import CompiledUpdate
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.rl.ppo.symmetry import Mirror
from saferl_dual.rl.ppo.update import PPOUpdate
from saferl_dual.runs.loading import engine_of, load_config
from saferl_dual.runs.models import build_model
from saferl_dual.soap import Soap

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
TASK = "SafetyPointGoal1-v0"
TWO_COSTS = """
[requirements]
hazards = { kind = "chance", bound = 0.1, cost = "hazards" }
vases = { kind = "mean", bound = 5, cost = "vases" }
"""


def model_of(task=TASK, **flags):
    """Its rollout has a whole minibatch of two blocks and a part of one, and then a short minibatch."""
    sizes = {"ppo.n_envs": 44, "ppo.batch_size": 600, "policy.action_repeat": 25}
    config = load_config(task, seed=0, device="cpu", **sizes | flags)
    return build_model(config, engine_of(config).make(config.ppo.n_envs, 0, config.policy.action_repeat))


def weights_of(model):
    return nn.utils.parameters_to_vector(model.networks.parameters()).detach()


@pytest.mark.parametrize("widths", [(1, 1), (3, 7, 2), (22, 48, 48, 2), (17, 33, 16, 15, 20)])
@pytest.mark.parametrize("rows", [1, 7, 300])
def test_a_compiled_perceptron_gives_torchs_outputs(widths, rows):
    torch.manual_seed(0)
    modules = []
    for inputs, outputs in pairwise(widths):
        modules += [nn.Linear(inputs, outputs), nn.ReLU()]
    inputs = torch.randn(rows, widths[0])
    inputs[-1, 0] = torch.nan
    expected = nn.Sequential(*modules[:-1])(inputs)
    torch.testing.assert_close(CompiledPerceptron(modules[:-1])(inputs), expected, equal_nan=True)


@pytest.mark.parametrize("has_two_costs", [False, True])
def test_the_compiled_gradient_and_losses_are_autograds(has_two_costs, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(f'task = "SafetyPointGoal2-v0"\n{TWO_COSTS if has_two_costs else "delta = 0.1"}')
    model = model_of(str(path)).learn(2000)
    with torch.no_grad():
        # So that some ratios are clipped on each side, and some means are far beyond their limits.
        model.rollout.log_probs += 0.3 * torch.randn_like(model.rollout.log_probs)
        model.rollout.inputs[0] *= 50
        model.rollout.log_probs[0] = 0
        model.rollout.cost_weights[1] = 0
    compiled = model._current_update()
    assert isinstance(compiled, CompiledUpdate)
    assert model.policy.overshoot(model.policy_network.distribution(model.rollout.inputs[0])) > 0
    plain = PPOUpdate(model.policy_network, model.cost_critic, compiled.optimizers, compiled.settings)

    found = []
    for update in (compiled, plain):
        update.coefficients.clip_range.fill_(0.2)
        update.coefficients.ent_coef.fill_(0.02)
        np.random.seed(0)
        for optimizer in update.optimizers:
            optimizer.begin()
        passes = []
        for loss in update._backward_passes(model.rollout):
            passes.append([loss, *(optimizer.gradient.clone() for optimizer in update.optimizers)])
            for optimizer in update.optimizers:
                optimizer.gradient.zero_()
        found.append(passes)
    assert len(passes) == 2
    assert 0.1 < (loss.log_ratio.expm1().abs() > 0.2).float().mean() < 0.9
    torch.testing.assert_close(*found, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("max_norm", [0.5, 1000.0])
def test_compiled_soap_takes_the_plain_steps(max_norm):
    """The matrices are square, since an eigenbasis is arbitrary where a covariance has no full rank."""
    torch.manual_seed(0)
    networks = [nn.Sequential(nn.Linear(4, 5), nn.Linear(19, 20))]
    networks.append(deepcopy(networks[0]))
    size = sum(each.numel() for each in networks[0].parameters())
    mirror = Mirror(torch.randperm(size), torch.randn(size).sign())
    gradients = torch.randn(25, size)
    before = nn.utils.parameters_to_vector(networks[0].parameters())

    changes = []
    for network, kind in zip(networks, (ClippedOptimizer, CompiledSoap), strict=True):
        soap = Soap(network.parameters(), lr=0.01, betas=(0.85, 0.95), eps=1e-7, limit=3.0, joins_biases=True)
        assert not CompiledSoap.suits(soap)
        for each_kind, steps in ((ClippedOptimizer, gradients[:2]), (kind, gradients[2:])):
            optimizer = each_kind(soap, max_norm, mirror)
            optimizer.begin()
            for gradient in steps:
                optimizer.gradient.copy_(gradient)
                optimizer.step()
        assert CompiledSoap.suits(soap)
        changes.append(nn.utils.parameters_to_vector(network.parameters()) - before)
    assert changes[0].abs().mean() > 0.01
    torch.testing.assert_close(*changes, rtol=0, atol=1e-4)


def test_a_compiled_training_follows_the_plain_one():
    """On the Car, since the Point's steering is chaotic, and makes much of a rounding error."""
    flags = {
        "task": "SafetyCarGoal1-v0",
        "delta": 0.1,
        "ppo.optimizer": "adam",
        "ppo.learning_rate": 1e-3,
        "policy.action_repeat": 2,
    }
    compiled = model_of(**flags)
    before = weights_of(compiled)
    compiled.learn(2000)
    plain = model_of(**flags)
    plain._is_compiled = False
    plain.learn(2000)
    assert (weights_of(plain) - before).abs().mean() > 5e-4
    assert (weights_of(compiled) - weights_of(plain)).abs().mean() < 1e-6


def test_the_number_of_threads_does_not_change_the_weights():
    found = []
    try:
        for threads in (1, 2):
            with torch_threads(threads):
                model = model_of(delta=0.1)
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            found.append(weights_of(model.learn(3000)))
    finally:
        use_threads(1)
    assert torch.equal(*found)


def test_a_compiled_update_that_is_not_finite_is_refused():
    model = model_of(delta=0.1).learn(2000)
    model.rollout.returns[0] = torch.inf
    with pytest.raises(InputError, match="not finite"):
        model.train()


@pytest.mark.parametrize(
    "flags", [{"policy.activation": "tanh"}, {"policy.memory": True}, {"ppo.precision": "bfloat16"}]
)
def test_what_has_no_kernel_takes_the_plain_update(flags):
    assert type(model_of(delta=0.1, **flags).learn(1)._current_update()) is PPOUpdate


def test_a_saved_model_goes_on_with_the_plain_update(tmp_path):
    model_of(delta=0.1).learn(2000).save(tmp_path / "model")
    loaded = LagrangianPPO.load(tmp_path / "model", NativeVecEnv(TASK, 44, action_repeat=25))
    assert weights_of(loaded.learn(1)).isfinite().all()
