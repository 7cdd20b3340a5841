"""Parsing label files that have one object on each line."""
