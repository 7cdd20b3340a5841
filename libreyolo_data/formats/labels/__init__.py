"""The labels of an image on their way into an index, and the rules that all go through."""
