"""labelme's JSON files."""
