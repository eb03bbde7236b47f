"""Models on disk: our folder with the text of its run, and T5 and Marian checkpoints."""
