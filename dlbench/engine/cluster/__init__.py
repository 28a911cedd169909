"""Ranks on one host or many: where they lie, how they start, and how they are asked as one."""
