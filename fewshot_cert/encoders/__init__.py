"""Backbones, their checkpoints and their fast inference form."""
