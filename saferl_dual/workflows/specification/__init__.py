"""From a stored specification and the changes that a user names, to the one that is judged."""
