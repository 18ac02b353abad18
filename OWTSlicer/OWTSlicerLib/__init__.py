"""The Slicer side of OWT. It imports only those parts of the engine that need nothing but numpy."""
