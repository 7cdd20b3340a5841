"""Accounting for every label on opening, whatever the format."""
