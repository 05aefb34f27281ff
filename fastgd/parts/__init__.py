"""The mathematics that the loops are specialised on: losses, update rules and schedules."""
