"""Text goes in, sentences come out, and their translations are put back. No model is known here."""
