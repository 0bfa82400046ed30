"""A module becomes a checked, fast function: its form, its precision and its batches."""
