"""Episodic training on Lightning."""
