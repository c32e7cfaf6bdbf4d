"""Site-side code. Only this package reads rows."""
