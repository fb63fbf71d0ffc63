"""Frame -> results. Pure: no sockets, files or clocks."""
