# The parts of a Nav2 parameter file that `--robot` reads, for a made-up base.
controller_server:
  ros__parameters:
    controller_frequency: 20.0
    controller_plugins: ["FollowPath"]
    goal_checker_plugins: ["general_goal_checker"]
    general_goal_checker:
      plugin: "nav2_controller::SimpleGoalChecker"
      xy_goal_tolerance: 0.25
      yaw_goal_tolerance: 0.3
    FollowPath:
      plugin: "nav2_mppi_controller::MPPIController"
      motion_model: "DiffDrive"
      vx_max: 0.6
      vx_min: -0.15
      wz_max: 1.9
      ax_max: 2.0
      ax_min: -2.0
      az_max: 3.0

local_costmap:
  local_costmap:
    ros__parameters:
      footprint: "[[0.22, 0.16], [0.22, -0.16], [-0.18, -0.16], [-0.18, 0.16]]"

velocity_smoother:
  ros__parameters:
    max_velocity: [0.8, 0.0, 1.5]
    min_velocity: [-0.3, 0.0, -1.5]
    max_accel: [1.5, 0.0, 3.2]
    max_decel: [-1.2, 0.0, -3.2]
