"""Table reader: load a site's source, infer column types and report data-quality findings."""
