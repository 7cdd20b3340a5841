"""Roboflow's tables and masks."""
