"""Finding sources, connecting to them, and decoding their frames."""
