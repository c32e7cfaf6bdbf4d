"""Conversion between the requests and responses of `orion_core` and their protobuf messages."""
