"""What the compiled simulators share, on the CPU and on a GPU."""
