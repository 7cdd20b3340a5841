"""Reading one sample of an index: its pixels, maps and masks."""
