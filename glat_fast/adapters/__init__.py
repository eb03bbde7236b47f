"""A translator inside other systems. Each needs an extra."""
