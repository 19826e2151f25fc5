"""Reading and writing files: safely on disk, and as users save them."""
