"""The ways in which copies of data sets lie on disk."""
