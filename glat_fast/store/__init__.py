"""Models on disk: our folder, and T5 and Marian checkpoints."""
