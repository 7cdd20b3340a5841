"""What class masks mean, and the index of per-pixel targets."""
