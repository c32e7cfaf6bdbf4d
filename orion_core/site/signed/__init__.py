"""A site's shares of signed score tests."""
