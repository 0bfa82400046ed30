"""Heads, noise, the adaptive loop and the smoothed classifier."""
