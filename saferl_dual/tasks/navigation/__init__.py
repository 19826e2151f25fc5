"""Your robot on your map: its settings, ROS maps, and the simulator as an environment."""
