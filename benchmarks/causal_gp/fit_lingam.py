# /// script
# requires-python = "==3.11.*"  # lingam pins a SciPy that has no wheels for the project's Python
# dependencies = ["lingam>=1.12", "scipy>=1.13"]
# ///
"""Fit DirectLiNGAM to each array of an .npz file, and save the adjacency matrices to another."""

import sys

import numpy as np
from lingam import DirectLiNGAM

if __name__ == "__main__":
    input_path, output_path = sys.argv[1:]
    tables = np.load(input_path).values()
    np.savez(output_path, *(DirectLiNGAM().fit(table).adjacency_matrix_ for table in tables))
