"""Image classifiers in the format of Hugging Face's transformers, from a folder or the hub."""
