from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="numpy",
    recipe=Recipe(
        version="2.4.6",
        pythons=[(3, 11), (3, 12), (3, 13), (3, 14)],
        requirements=lambda version, python: ["numpy==" + version],
    ),
    resident_bytes=60 << 20,
    position=0,
    usual=True,
    gpu=False,
    forks=True,
)
