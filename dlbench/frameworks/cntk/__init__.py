from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="cntk",
    recipe=Recipe(
        version="2.7.post2",
        pythons=[(3, 6)],
        requirements=lambda version, python: [f"cntk=={version}", "numpy==1.19.5", "scipy==1.5.4"],
        conda=["openmpi=3.1.4", "pip"],
        # It was built against an older Open MPI, which one process hardly uses.
        links={"libmpi.so.12": "libmpi.so.40", "libmpi_cxx.so.1": "libmpi_cxx.so.40"},
    ),
    resident_bytes=150 << 20,
    position=7,
    gpu=False,
)
