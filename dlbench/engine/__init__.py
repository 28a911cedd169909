"""Plans cases, starts workers, verifies, schedules rounds and survives failures."""
