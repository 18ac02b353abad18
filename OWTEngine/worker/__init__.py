"""The process that does the panel's work: ``python -m OWTEngine.worker FOLDER``.

Each line of standard input is the number of a request: a method of ``Session`` or of one of its parts, with arguments.
Requests, replies and voxels pass through ``FOLDER``. The process ends, and takes its files with it, as soon as standard
input closes.
"""
