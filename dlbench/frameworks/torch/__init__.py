from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="torch",
    recipe=Recipe(
        version="2.13.0",
        pythons=[(3, 11), (3, 12), (3, 13), (3, 10)],
        requirements=lambda version, python: ["torch==" + version, "numpy"],
    ),
    resident_bytes=300 << 20,
    position=1,
    usual=True,
    forks=True,
    distributes=True,
)
