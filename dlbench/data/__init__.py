"""Data sets as users have them: finding, reading and checking their files."""
