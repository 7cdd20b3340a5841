"""Zip and tar archives, read in place as if they were folders."""

from .opening import open_archive

__all__ = ["open_archive"]
