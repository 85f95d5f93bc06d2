"""Writing Chakra graphs straight from a capture. What a simulator needs is the packs' business."""
