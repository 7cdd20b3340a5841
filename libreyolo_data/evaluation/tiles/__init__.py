"""From the predictions of tiles to those of whole images: compare detections, group them, and fuse each group."""
