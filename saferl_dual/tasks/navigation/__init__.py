"""The navigation task: a wheeled robot with a lidar drives to goals on ROS maps."""
