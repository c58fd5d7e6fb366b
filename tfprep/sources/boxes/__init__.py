"""Decides what the numbers of boxes mean, once for all formats."""
