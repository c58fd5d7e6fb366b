"""Running an export on records and judging its answers, for `verify` and for the gate of `export`."""
