"""The output of `orion check`. It contains labels and values, so it must not leave the site."""
