"""YOLO text labels."""
