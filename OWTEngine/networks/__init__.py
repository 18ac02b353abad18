"""The networks, in torch. They know nothing of scans, presets or model folders."""
