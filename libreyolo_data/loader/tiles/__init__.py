"""Reading tiled datasets: the order of their tiles, and the whole images that those are cut from."""
