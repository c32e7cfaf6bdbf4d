"""Edge orientation: the tests that can refute a direction, and the rules that combine them."""
