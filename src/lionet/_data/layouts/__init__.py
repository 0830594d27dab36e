"""The ways in which data sets lie on disk. `opening` tries each in turn."""
