"""The layouts of data sets on disk. `opening` tries each in turn."""
