"""The widgets. They keep no state of their own: each shows the logic in ``refresh`` and calls it on a click."""
