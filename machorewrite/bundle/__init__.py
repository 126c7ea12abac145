"""Apps, frameworks and the archives that hold them: finding their binaries, and sealing their resources."""
