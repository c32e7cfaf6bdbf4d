"""Causal GP: the direct causes of one outcome, and a model that predicts it at other sites."""
