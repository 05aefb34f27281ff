"""The epoch driver, and the strategies that take its steps."""
