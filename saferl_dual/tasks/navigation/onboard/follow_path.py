"""A server of Nav2's action FollowPath. It needs nav2_msgs."""

from collections.abc import Callable
from typing import Any

from nav2_msgs.action import FollowPath
from rclpy.action import ActionServer, CancelResponse
from rclpy.task import Future

from .drive_log import ARRIVED
from .driver import CANCELLED, INVALID, STALLED, Driver
from .drives import speed_of

# FollowPath's INVALID_PATH and FAILED_TO_MAKE_PROGRESS, and its UNKNOWN for the rest.
_ERROR_CODES = {INVALID: 103, STALLED: 105}
_UNKNOWN = 100
_REPLACED = "replaced"


class FollowPathServer:
    """As in Nav2, a new goal takes over from the current one without a stop, and the earlier goal is aborted."""

    def __init__(self, node: Any, driver: Driver, now: Callable[[], float]) -> None:
        self.node = node
        self.driver = driver
        self.now = now
        self.goal: Any = None
        # By the goal's id. Each gets the outcome and the reason.
        self.endings: dict[bytes, Any] = {}
        self.server = ActionServer(
            node,
            FollowPath,
            "~/follow_path",
            self._execute,
            handle_accepted_callback=self._accept,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def on_end(self, outcome: str, reason: str) -> None:
        if self.goal:
            self.endings[_id_of(self.goal)].set_result((outcome, reason))
        self.goal = None

    def on_tick(self) -> None:
        """Act on a request to cancel, or else send feedback."""
        if not self.goal:
            return
        if self.goal.is_cancel_requested:
            self.driver.end(CANCELLED, "the goal was cancelled", self.now())
        elif self.driver.route and self.driver.route.is_joined:
            speed = speed_of(self.driver.pilot.limits.command_in(self.driver.odom.twist.twist))
            self.goal.publish_feedback(FollowPath.Feedback(distance_to_goal=self.driver.route.metres_left, speed=speed))

    def _accept(self, goal: Any) -> None:
        self.on_end(_REPLACED, "a new goal took over")
        self.goal = goal
        self.endings[_id_of(goal)] = Future(executor=self.node.executor)
        goal.execute()
        self.driver.on_request(goal.request.path.header, goal.request.path.poses, self.now())

    async def _execute(self, goal: Any) -> Any:
        outcome, reason = await self.endings[_id_of(goal)]
        del self.endings[_id_of(goal)]
        result = FollowPath.Result()
        if outcome == ARRIVED:
            goal.succeed()
        elif goal.is_cancel_requested:
            goal.canceled()
        else:
            goal.abort()
            # Humble's result has neither field, and Iron's has no message.
            if hasattr(result, "error_code"):
                result.error_code = _ERROR_CODES.get(outcome, _UNKNOWN)
            if hasattr(result, "error_msg"):
                result.error_msg = reason
        return result


def _id_of(goal: Any) -> bytes:
    return bytes(goal.goal_id.uuid)
