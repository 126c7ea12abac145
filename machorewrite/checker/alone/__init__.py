"""What one file must satisfy."""
