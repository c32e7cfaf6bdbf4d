"""A site's part of the pooled regressions."""
