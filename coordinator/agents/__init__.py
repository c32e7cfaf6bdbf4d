"""The coordinator's side of the gRPC streams that site agents open."""
