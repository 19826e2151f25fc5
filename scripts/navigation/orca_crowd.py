"""A crowd that pyrvo moves, by ORCA (van den Berg, Guy, Lin and Manocha, 2011). It needs `pip install pyrvo`.

Each person heads straight for a random place that they can see, slows down in the last metre, and then takes another.
ORCA does not know of the robot.
"""

import numpy as np

from saferl_dual.tasks.navigation.settings import PERSON_RADIUS

NEIGHBOUR_METRES = 10.0
NEIGHBOURS = 10
HORIZON_SECONDS = 5.0
WALL_HORIZON_SECONDS = 1.0
GOAL_METRES = 0.3
# A person who has not got to a goal in this long takes another.
PATIENCE_SECONDS = 30.0
GOAL_TRIES = 100


class OrcaCrowd:
    """Points are x + iy. `rings` go around the floor, with the floor on their left."""

    def __init__(self, rings, places, period):
        import pyrvo

        self.places = places
        self.period = period
        self.orca = pyrvo.RVOSimulator()
        self.orca.set_time_step(period)
        for ring in rings:
            self.orca.add_obstacle([tuple(corner) for corner in ring[:0:-1]])
        self.orca.process_obstacles()

    def begin(self, starts, speeds, rng):
        self.rng = rng
        self.speeds = speeds
        # The agents are used again, since after `clear_agents` their positions become NaN.
        for index, (start, speed) in enumerate(zip(starts, speeds, strict=True)):
            if index == self.orca.get_num_agents():
                limits = NEIGHBOUR_METRES, NEIGHBOURS, HORIZON_SECONDS, WALL_HORIZON_SECONDS
                self.orca.add_agent(_pair(start), *limits, PERSON_RADIUS, speed)
            self.orca.set_agent_position(index, _pair(start))
            self.orca.set_agent_velocity(index, (0.0, 0.0))
            self.orca.set_agent_max_speed(index, speed)
        self.positions = np.array(starts)
        self.goals = self.positions.copy()
        self.seconds = np.zeros(len(starts))

    def step(self):
        """Return where everyone is a period later."""
        self.seconds += self.period
        for index, position in enumerate(self.positions):
            if abs(self.goals[index] - position) < GOAL_METRES or self.seconds[index] > PATIENCE_SECONDS:
                self.goals[index] = self._goal_from(position)
                self.seconds[index] = 0
            way = self.goals[index] - position
            self.orca.set_agent_pref_velocity(index, _pair(self.speeds[index] * way / max(abs(way), 1)))
        self.orca.do_step()
        count = len(self.positions)
        self.positions = np.array([complex(*self.orca.get_agent_position(index).to_tuple()) for index in range(count)])
        return self.positions

    def _goal_from(self, position):
        for goal in self.rng.choice(self.places, GOAL_TRIES):
            if self.orca.query_visibility(_pair(position), _pair(goal), 0.9 * PERSON_RADIUS):
                break
        return goal


def _pair(point):
    return float(point.real), float(point.imag)
