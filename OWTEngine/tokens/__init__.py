"""Token groups and the ``.owt`` file. Needs numpy alone."""
