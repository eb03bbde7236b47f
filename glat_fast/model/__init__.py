"""The Transformer. It knows no architecture, folder or search."""
