from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="paddle",
    recipe=Recipe(
        version="3.3.1",
        pythons=[(3, 11), (3, 12), (3, 13)],
        requirements=lambda version, python: [
            *(f"paddlepaddle=={version}", "numpy==2.4.6", "setuptools"),
        ],
    ),
    resident_bytes=350 << 20,
    position=5,
)
