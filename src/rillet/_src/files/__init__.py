"""Filesystems by URI scheme. All file I/O goes through here."""
