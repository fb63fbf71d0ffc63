"""The dashboard and its JSON API. It reads run folders, and knows nothing of the daemon that may be writing them."""
