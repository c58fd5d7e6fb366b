"""A module or folder for each format. It has `recognise` and `read`, and yields entries."""
