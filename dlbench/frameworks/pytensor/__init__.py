from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="pytensor",
    recipe=Recipe(
        version="3.4.1",
        pythons=[(3, 12), (3, 13)],
        requirements=lambda version, python: [
            f"pytensor=={version}",
            "numba==0.68.1",
            "numpy==2.5.5",
            "scipy==1.18.1",
        ],
    ),
    resident_bytes=250 << 20,
    position=9,
    gpu=False,
)
