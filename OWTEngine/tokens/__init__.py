"""Token groups and the ``.owt`` file. Knows nothing of networks."""
