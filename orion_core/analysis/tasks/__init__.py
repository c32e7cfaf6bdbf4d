"""The three jobs: graph discovery, the causes of one outcome, and effect estimation."""
