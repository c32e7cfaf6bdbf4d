"""What a site releases about its columns before any fit: alone, and as part of a group."""
