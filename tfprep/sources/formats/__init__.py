"""A module or package for each source format. Each has `recognise` and `read`, and yields entries."""
