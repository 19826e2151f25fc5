"""PPO's networks and update as compiled kernels, for a CPU. Tests hold each equal to its plain form.

With layers so small, most of torch's time goes to dispatching operations and to autograd, and on one core.
"""
