"""What export tells an imported model that it records."""

from lionet._engine.core.recording import Recording


class Tracing(Recording):
    """One of several recordings at different sizes, which must take the same steps for an axis to stay free."""
