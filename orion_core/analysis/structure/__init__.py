"""Structure learning: family scores, the graph searches and their bootstrap."""
