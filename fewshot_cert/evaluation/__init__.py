"""The episode protocol and its metrics."""
