"""Resolves splits for every format, and reads the files that assign them."""
