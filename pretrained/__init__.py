"""Trained encoders. Each file records its training command, and the terms of its data."""
