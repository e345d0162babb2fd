"""Column types: their names, conversions that lose nothing, and inference from text."""
