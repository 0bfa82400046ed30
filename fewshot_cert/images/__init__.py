"""Listing image files and class folders, and the one way from a file to pixels."""
