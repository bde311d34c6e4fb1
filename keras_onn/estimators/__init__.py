"""Statistics on arrays. Nothing here knows of files or of Keras."""
