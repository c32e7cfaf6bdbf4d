"""A site's own deviations from pooled fits."""
