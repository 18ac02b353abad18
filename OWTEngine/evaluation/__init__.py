"""Score models on labelled scans, and report."""
