"""Safety-Gymnasium's tasks, on our native simulator (sim/) and on Safety-Gymnasium itself (mujoco/)."""
