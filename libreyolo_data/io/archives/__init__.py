"""Zip and tar archives, read in place as if they were folders."""

from .store import ArchiveStore

__all__ = ["ArchiveStore"]
