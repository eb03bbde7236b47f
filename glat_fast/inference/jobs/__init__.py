"""Long jobs: files, resuming, and several devices."""
