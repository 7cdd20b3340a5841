"""Changing a dataset without touching its files."""
