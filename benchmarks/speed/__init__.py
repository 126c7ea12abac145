"""Times whole processes side by side, on real code first."""
