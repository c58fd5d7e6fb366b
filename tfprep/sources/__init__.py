"""Reads what the user gives to convert. `read.py` is the pipeline: open, detect, read, join, split, check."""
