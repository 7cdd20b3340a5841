"""Files in buckets and on web servers."""

from .store import RemoteStore

__all__ = ["RemoteStore"]
