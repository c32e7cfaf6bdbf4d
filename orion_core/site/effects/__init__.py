"""Site-side estimation of treatment effects."""
