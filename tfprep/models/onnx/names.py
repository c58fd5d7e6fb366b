"""The names that export writes into an ONNX file, and that tfprep looks for when it runs one."""

CARD_KEY = "tfprep"
"""The entry of an export's metadata that repeats its card, so that the file describes itself."""
RECORDS_KEY = "tfprep.records"
"""The entry that says how to run an export on the records of its dataset."""

PREFIX = "tfprep/"
"""The prefix of the name of each value that export adds to a graph."""

FLOAT_PIXELS = PREFIX + "float_pixels"
"""The pixels once they are floats. verify feeds it, to try another normalization."""

GEOMETRY_NAMES = tuple(
    PREFIX + name for name in ("source", "crop_offset", "crop", "paste_offset", "paste", "canvas")
)
"""The names of the geometry's fields in a file. tfprep feeds them when it runs cropped records."""
