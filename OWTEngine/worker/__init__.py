"""The process that does the panel's work: ``python -m OWTEngine.worker FOLDER``.

Each line of standard input is one request, as JSON: its ``number``, a ``method`` of ``Session`` and its ``arguments``.
Replies and voxels pass through ``FOLDER``. The process ends, and takes its files with it, as soon as standard input
closes.
"""
