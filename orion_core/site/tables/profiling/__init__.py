"""Step 1 of reading: the formats, statistics and a row sample of a raw table."""
