"""The networks, in torch. Nothing here reads a file."""
