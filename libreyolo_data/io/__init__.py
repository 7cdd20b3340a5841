"""Bytes in and out: stores, text, safe writing, label paths and image decoding."""
