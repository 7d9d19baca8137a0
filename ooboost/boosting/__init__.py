"""Rounds of boosting: their memory plan, their measurement and when they stop."""
