"""Work on many scans: batches and their tables."""
