"""The edits. A pass changes an image and describes what it did; it never prints or touches a file."""
