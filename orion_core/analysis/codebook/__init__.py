"""The variables across sites before any fit: their types, levels and scales, and conflicts."""
