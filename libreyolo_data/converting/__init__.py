"""Writing datasets: converting, splitting, and reading back what was written."""
