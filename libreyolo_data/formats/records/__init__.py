"""Samples that a program hands over one by one, as dicts."""
