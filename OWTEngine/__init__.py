"""Organ-wise tokenization of CT and MRI."""
