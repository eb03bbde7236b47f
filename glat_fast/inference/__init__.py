"""From text to text: `Translator`, and its engine."""
