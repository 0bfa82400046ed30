"""From image files to episodes."""
