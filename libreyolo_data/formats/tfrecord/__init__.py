"""TFRecords."""
