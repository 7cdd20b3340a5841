"""Files in buckets and on web servers."""

from .failures import RemoteError
from .store import RemoteStore

__all__ = ["RemoteError", "RemoteStore"]
