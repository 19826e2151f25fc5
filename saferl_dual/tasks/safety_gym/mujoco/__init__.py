"""Safety-Gymnasium itself, on MuJoCo."""
