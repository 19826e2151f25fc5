"""Clean against robust accuracy on Fashion-MNIST, attacked by Foolbox."""

import time

import foolbox
import torch
from torch.nn.functional import kl_div

from saferl_dual.dual import PGD
from saferl_dual.supervised import attack, train, train_robust
from saferl_dual.supervised.worst_case import classification_loss
from saferl_dual.workflows.problems.robustness import image_network, read_images

EPSILON, PIXELS = 0.1, (0.0, 1.0)
BOUNDS = (0.7, 0.85, 1.2)
METHODS = ("plain", "adversarial", "trades", *(f"bound{bound}" for bound in BOUNDS))
# Through the network. A plain step takes one, an adversarial step six, and one with both losses seven.
PASSES = 14_000
TRADES_WEIGHT = 6.0
ATTACKED = 2000


def plain(model, x, y):
    return classification_loss(model(x), y)


def adversarial(model, x, y):
    return plain(model, attack(model, x, y, EPSILON, PIXELS), y)


def trades(model, x, y):
    def divergence(inputs, clean):
        return kl_div(model(inputs).log_softmax(1), clean.log_softmax(1), reduction="none", log_target=True).sum(1)

    scores = model(x)
    low = (x - EPSILON).clamp(*PIXELS)
    high = (x + EPSILON).clamp(*PIXELS)
    worst = PGD(5, 0.25)(lambda inputs: divergence(inputs, scores.detach()), low, high)
    return classification_loss(scores, y) + TRADES_WEIGHT * divergence(worst, scores)


def measure(folder, method, seed=1):
    torch.manual_seed(seed)
    data = read_images(folder, "train")
    x, y = read_images(folder, "t10k")
    model = image_network(10)
    model(x[:1])
    options = {"batch_size": 128, "learning_rate": 3e-3, "checks": 1, "seed": seed}
    began = time.process_time()
    result = {}
    if method.startswith("bound"):
        solution = train_robust(model, data, EPSILON, float(method[5:]), limits=PIXELS, steps=PASSES // 7, **options)
        status = solution.constraints["adversarial"]
        result = {"adversarial_loss": status.value, "multiplier": status.multiplier, "satisfied": status.satisfied}
    else:
        objective, passes = {"plain": (plain, 1), "adversarial": (adversarial, 6), "trades": (trades, 7)}[method]
        train(model, objective, data, {}, steps=PASSES // passes, assess=lambda: (0.0, {}), **options)
    result["cpu_seconds"] = time.process_time() - began
    target = foolbox.PyTorchModel(model.eval(), PIXELS)
    batches = zip(x[:ATTACKED].split(250), y[:ATTACKED].split(250), strict=True)
    fooled = torch.cat(
        [foolbox.attacks.LinfPGD(rel_stepsize=0.1)(target, *batch, epsilons=EPSILON)[2] for batch in batches]
    )
    return result | {"clean": foolbox.accuracy(target, x, y), "attacked": 1 - fooled.float().mean().item()}
