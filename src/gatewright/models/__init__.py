"""The trained models and their folder on disk."""
