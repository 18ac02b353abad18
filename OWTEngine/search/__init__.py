"""A library of cases, and search, blending and maps over their organs' token groups."""
