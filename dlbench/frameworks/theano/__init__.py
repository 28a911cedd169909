from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="theano",
    recipe=Recipe(
        version="1.0.5",
        pythons=[(3, 9), (3, 8)],
        requirements=lambda version, python: [
            *(f"theano=={version}", "numpy==1.21.6", "scipy==1.10.1", "setuptools<60"),
        ],
        programs={"g++": "apt install g++"},
    ),
    resident_bytes=150 << 20,
    position=8,
    gpu=False,
)
