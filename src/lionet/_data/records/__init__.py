"""Images and vectors as the values of records."""
