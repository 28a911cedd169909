"""A plug-in that uses every name of `dlbench.plugin`, and the fields of what it is given."""

from dlbench.plugin import Framework, Recipe

FRAMEWORK = Framework(
    module="numpy",
    recipe=Recipe("2.4.6", [(3, 11)], lambda version, python: [f"numpy=={version}"]),
    resident_bytes=60 << 20,
    variables=lambda setup: {"PLAIN_THREADS": str(setup.threads)},
    gpu=False,
)
