"""COCO results files, and the ids in them."""
