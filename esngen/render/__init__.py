"""Rendering of headers, manifests and packages."""
