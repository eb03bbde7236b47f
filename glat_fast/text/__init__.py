"""Tokenising, splitting, protection and file formats. It imports no torch."""
