"""Clean against robust accuracy on Fashion-MNIST, attacked by Foolbox."""

import re
import time
from functools import partial

import foolbox
import torch
from torch.nn.functional import kl_div

from saferl_dual.dual import PGD
from saferl_dual.supervised import attack, train, train_robust
from saferl_dual.supervised.problems.robustness import image_network, read_images
from saferl_dual.supervised.worst_case import classification_loss

EPSILON, PIXELS = 0.1, (0.0, 1.0)
LOSS_BOUNDS, DIVERGENCE_BOUNDS, TRADES_WEIGHTS = (0.7, 0.85, 1.2), (0.04, 0.07), (6,)
REPEATED_METHODS = (*(f"trades{each}" for each in TRADES_WEIGHTS), *(f"divergence{each}" for each in DIVERGENCE_BOUNDS))
METHODS = ("plain", "adversarial", *(f"loss{each}" for each in LOSS_BOUNDS), *REPEATED_METHODS)
# Through the network. A plain step takes one, an adversarial step six, and one with both losses seven. The bound on the
# divergence takes the clean pass twice, which is not counted.
PASSES = 14_000
ATTACKED = 2000


def plain(model, x, y):
    return classification_loss(model(x), y)


def adversarial(model, x, y):
    return plain(model, attack(model, x, y, EPSILON, PIXELS), y)


def trades(weight, model, x, y):
    def divergence(inputs, clean):
        return kl_div(model(inputs).log_softmax(1), clean.log_softmax(1), reduction="none", log_target=True).sum(1)

    scores = model(x)
    low = (x - EPSILON).clamp(*PIXELS)
    high = (x + EPSILON).clamp(*PIXELS)
    worst = PGD(5, 0.25)(lambda inputs: divergence(inputs, scores.detach()), low, high)
    return classification_loss(scores, y) + weight * divergence(worst, scores)


def measure(folder, method, seed):
    torch.manual_seed(seed)
    data = read_images(folder, "train")
    x, y = read_images(folder, "t10k")
    model = image_network(10)
    model(x[:1])
    options = {"batch_size": 128, "learning_rate": 3e-3, "checks": 1, "seed": seed}
    began = time.process_time()
    result = {}
    kind, number = re.fullmatch(r"(\D+)(.*)", method).groups()
    if kind in ("loss", "divergence"):
        options |= {"measure": kind, "limits": PIXELS, "steps": PASSES // 7}
        solution = train_robust(model, data, EPSILON, float(number), **options)
        status = solution.constraints["adversarial"]
        result = {"value": status.value, "multiplier": status.multiplier, "satisfied": status.satisfied}
    else:
        objectives = {"plain": plain, "adversarial": adversarial, "trades": partial(trades, float(number or 0))}
        objective, passes = objectives[kind], {"plain": 1, "adversarial": 6, "trades": 7}[kind]
        train(model, objective, data, {}, steps=PASSES // passes, assess=lambda: (0.0, {}), **options)
    result["cpu_seconds"] = time.process_time() - began
    target = foolbox.PyTorchModel(model.eval(), PIXELS)
    batches = zip(x[:ATTACKED].split(250), y[:ATTACKED].split(250), strict=True)
    fooled = torch.cat(
        [foolbox.attacks.LinfPGD(rel_stepsize=0.1)(target, *batch, epsilons=EPSILON)[2] for batch in batches]
    )
    return result | {"clean": foolbox.accuracy(target, x, y), "attacked": 1 - fooled.float().mean().item()}
