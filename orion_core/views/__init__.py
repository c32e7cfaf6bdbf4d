"""Renderings of results: text, figures, HTML reports and files for other tools."""
