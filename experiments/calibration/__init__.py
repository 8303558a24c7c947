"""Studies of level, power and coverage."""
