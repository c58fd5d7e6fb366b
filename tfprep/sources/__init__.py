"""What users bring. `read.py` is the pipeline: open, detect, read, join, split and check."""
