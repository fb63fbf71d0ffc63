"""What runs in other programs: sending frames to a daemon, and reading its messages."""
