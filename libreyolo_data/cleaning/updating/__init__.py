"""Writing a dataset's next version, with new images and corrected labels."""
