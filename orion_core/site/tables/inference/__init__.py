"""Step 2 of reading: what a profile implies about each column. Nothing here alters data."""
