"""From labelled scans to a model folder. Needs the ``train`` extra."""
