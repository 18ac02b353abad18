"""Two scans of one patient: what changed. Start reading at ``comparison.py``."""
