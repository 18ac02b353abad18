"""Labelled scans: their layouts, the names of their organs, and the check. Training and evaluation both read them."""
