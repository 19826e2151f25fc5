"""Training drives the seconds before each collision again, with new noise, so that it meets rare failures often.

A world keeps two snapshots of its robot, the older one first. After a collision, it goes back to the older one
`task.retries` times, for a short episode each. No certificate has any retries.
"""

from saferl_dual.envs.kernels.jit import Record, portable
from saferl_dual.tasks.navigation.sim.records import MAX_COMMAND_WIDTH

_SNAPSHOT_SECONDS = 1.2
# The older snapshot is one to two intervals before the collision, so this takes a retry well past it.
_RETRY_SECONDS = 3.5
_POSE_WIDTH = 3


@portable
def take_snapshot(world: Record) -> None:
    older = world.snapshots[0]
    newer = world.snapshots[1]
    for column in range(len(newer)):
        older[column] = newer[column]
    newer[0] = world.x
    newer[1] = world.y
    newer[2] = world.yaw
    for entry in range(MAX_COMMAND_WIDTH):
        newer[_POSE_WIDTH + entry] = world.velocity[entry]


@portable
def note_step(task: Record, world: Record, collided: bool) -> bool:
    """Take a snapshot if one is due, and schedule the retries of a collision. Return whether a retry's time is up."""
    if world.is_retry:
        return world.clock * task.period >= _RETRY_SECONDS
    if collided:
        world.retries_left = task.retries
    elif world.clock % (int(_SNAPSHOT_SECONDS / task.period) + 1) == 0:
        take_snapshot(world)
    return False


@portable
def go_back(world: Record) -> None:
    """Put the robot where it was at the older snapshot, as if it had been driving steadily."""
    older = world.snapshots[0]
    world.x = older[0]
    world.y = older[1]
    world.yaw = older[2]
    for entry in range(MAX_COMMAND_WIDTH):
        world.velocity[entry] = older[_POSE_WIDTH + entry]
        for age in range(len(world.commands)):
            world.commands[age, entry] = world.velocity[entry]
    world.clock = 0
    world.retries_left -= 1
