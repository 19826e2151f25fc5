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

EPSILON = 0.1
PIXELS = (0.0, 1.0)
# A method's name ends in its bound, or for TRADES in its weight. The repeated ones run on every seed.
REPEATED_METHODS = ("trades6", "divergence0.04", "divergence0.07")
METHODS = ("plain", "adversarial", "loss0.7", "loss0.85", "loss1.2", *REPEATED_METHODS)
# The budget of passes through the network. A plain step takes one, an adversarial step six, and one with both losses
# seven. The bound on the divergence takes the clean pass twice, which is not counted.
PASSES = 14_000
ATTACKED_IMAGES = 2000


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
        if kind == "trades":
            objective = partial(trades, float(number))
            steps = PASSES // 7
        elif kind == "adversarial":
            objective = adversarial
            steps = PASSES // 6
        else:
            objective = plain
            steps = PASSES
        train(model, objective, data, {}, steps=steps, assess=lambda: (0.0, {}), **options)
    result["cpu_seconds"] = time.process_time() - began
    return result | accuracies(model, x, y)


def accuracies(model, x, y):
    target = foolbox.PyTorchModel(model.eval(), PIXELS)
    peer_attack = foolbox.attacks.LinfPGD(rel_stepsize=0.1)
    fooled = []
    for images, labels in zip(x[:ATTACKED_IMAGES].split(250), y[:ATTACKED_IMAGES].split(250), strict=True):
        _, _, succeeded = peer_attack(target, images, labels, epsilons=EPSILON)
        fooled.append(succeeded)
    return {"clean": foolbox.accuracy(target, x, y), "attacked": 1 - torch.cat(fooled).float().mean().item()}
