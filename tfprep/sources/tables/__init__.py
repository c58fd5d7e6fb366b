"""Tables in any file format, and what their columns hold. Formats and split lists both read them."""
