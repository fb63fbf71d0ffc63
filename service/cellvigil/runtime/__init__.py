"""Scheduler, workers, journal, sockets and metrics."""
