"""The real Safety-Gymnasium on MuJoCo, and the courses that both engines share."""
