"""The versioned result file, and the flat rows that follow from it."""
