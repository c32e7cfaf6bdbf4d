"""One reader per source format. Each returns a `RawTable` and leaves type inference to later."""
