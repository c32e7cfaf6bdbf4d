"""Version 1 of the protocol. Run `protos/generate.py` after editing a .proto file."""
