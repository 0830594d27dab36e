"""`lionet pack`: labelled images into shards of JPEG records."""
