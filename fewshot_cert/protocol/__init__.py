"""Certifying over episodes: shared draws, metrics and intervals."""
