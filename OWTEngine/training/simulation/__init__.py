"""Make the few training scans stand for other scanners, sequences and patients."""
