"""The pooled regression of each variable on its causes, and what it says about each edge."""
