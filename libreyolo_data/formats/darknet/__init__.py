"""Darknet's `.data` files and image lists."""
