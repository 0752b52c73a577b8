"""One module for each format of dataset."""
