"""What `inspect` shows, as data and as a page."""
