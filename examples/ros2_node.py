"""Drive a base with an exported navigation graph, from a copy of this repository. It needs no torch.

    python3 examples/ros2_node.py policy.onnx

This is the node of `saferl-dual export RUN --ros DIR`, reading plans from the topics `plan` and `goal_pose`.
docs/robot.md describes it. `Pilot` is the policy with its checks, for a program of your own.
"""

import sys
from pathlib import Path

# The folder `onboard` runs without the rest of the library.
sys.path.append(str(Path(__file__).resolve().parents[1] / "saferl_dual/tasks/navigation"))
from onboard.pilot import STOP, Halt, Pilot

__all__ = ["STOP", "Halt", "Pilot"]

if __name__ == "__main__":
    from onboard.node import run

    run(Path(sys.argv[1]), default_source="topics")
