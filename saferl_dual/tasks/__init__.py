"""The tasks that this package knows. Each is a folder, which the rest of the package reaches only through this list.

A folder has a `task.py` whose `TASK` is a subclass of `envs.task.Task`, and a `config.py` whose `CONFIG` is a subclass
of `runs.config.Config`.
"""

FOLDERS = (
    "safety_gym",
    "navigation",
)
# The tasks' third-party simulators, whose versions a run records.
SIMULATOR_PACKAGES = ("mujoco", "safety-gymnasium")
# The module of the command `bench`.
BENCHMARK = "saferl_dual.tasks.safety_gym.bench"
# The modules that read a ROS robot's files, write its package, and run a policy over its bag.
ROS_ROBOT_FILES = "saferl_dual.tasks.navigation.ros.robot_files"
ROS_PACKAGE = "saferl_dual.tasks.navigation.ros.package"
ROS_REPLAY = "saferl_dual.tasks.navigation.ros.replay_files"
