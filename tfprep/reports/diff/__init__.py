"""`tfprep diff`: digests the records of two datasets, pairs them, and reports what changed."""
