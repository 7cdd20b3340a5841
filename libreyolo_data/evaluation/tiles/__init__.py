"""From the predictions of tiles to those of whole images: compare sightings, group them, and fuse each group."""
