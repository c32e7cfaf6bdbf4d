"""A site's shares and own figures for batches of families, built from its kernels' outputs."""
