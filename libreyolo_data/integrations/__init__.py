"""Handing batches to other frameworks."""
