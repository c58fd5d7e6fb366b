"""The format of label tables and box tables. `sources/tables/` reads their files and columns."""
