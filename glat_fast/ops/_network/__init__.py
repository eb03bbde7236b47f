"""The fused layers of our own network. They are private, and check few of their arguments."""
