"""A suite as its result file keeps it, so that a reader can run it again."""

import tomllib

import tomlkit

from dlbench.system.redaction import RECORDED_VARIABLES, redact_table

_OF_THE_FILE = ("output", "resume", "retry_failed")  # They would lead to the same result file.
_MOST_CHARACTERS = 1 << 16


def shareable(text: str) -> list[str]:
    """The lines of a valid suite. Its comments go, and so do values that may be secrets."""
    if len(text) > _MOST_CHARACTERS:
        return []
    suite = {key.lower(): value for key, value in tomllib.loads(text).items()}
    defaults = suite.get("defaults", {})
    for key in [key for key in defaults if key.lower().replace("-", "_") in _OF_THE_FILE]:
        del defaults[key]
    for contestant in suite.get("contestants", {}).values():
        for variables in (value for key, value in contestant.items() if key.lower() == "env"):
            variables.update({name: "" for name in variables if name not in RECORDED_VARIABLES})
    return [line for line in tomlkit.dumps(redact_table(suite)).split("\n") if line]
