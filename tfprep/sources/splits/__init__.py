"""The one resolver of splits, and the readers of the files that it follows."""
