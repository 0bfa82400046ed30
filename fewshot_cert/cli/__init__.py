"""The commands. Nothing else knows Hydra."""
