"""Applied problems that others wrote, each with a hand-written controller. Install their simulators first:

    pip install --no-deps -r scripts/applied/requirements.txt

Each problem is a module, with these names:

- `make_env()` builds the environment. It has its package's own reward, and the requirement's cost in `info["cost"]`.
- `DELTA` bounds the chance that an episode has any cost.
- `STEPS` is the length of training.
- `controller` is what an engineer would write, tuned on seeds below 1000. If it has a state, it has a `reset()`.
- `greedy` is another setting of that controller, which earns more and breaks the requirement.
"""

# The problems on which the defaults may be tuned.
TUNED = ("motor", "inventory", "reactor", "flight", "reservoir")
# Nothing is trained on these until the defaults are fixed.
HELD_OUT = ("anaesthesia", "building")
# The defaults were tuned on seeds below 50.
SEEDS = (51, 52)
# The problems that are also trained with no controller, and for how many steps.
SCRATCH_STEPS = {"motor": 500_000, "inventory": 1_000_000}
