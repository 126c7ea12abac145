"""The text files that users write or bring: order files, link maps and their like."""
