"""Finds the files in a source that are masks of its images, by their names and by their content."""
