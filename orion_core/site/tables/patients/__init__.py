"""Reduction of visit rows to one row per patient, so that every limit counts patients."""
