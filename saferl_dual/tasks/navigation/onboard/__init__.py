"""What runs on the robot, where this library is not installed.

These modules import only each other, by relative imports, and numpy, onnxruntime and ROS. They run on Python 3.10.
"""
