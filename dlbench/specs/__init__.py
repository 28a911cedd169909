"""What is measured. Shared with workers, so all of it runs on Python 3.6."""
