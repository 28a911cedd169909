from dlbench.frameworks.catalogue import Framework, Recipe

FRAMEWORK = Framework(
    module="openvino",
    recipe=Recipe(
        version="2026.5.1",
        pythons=[(3, 11), (3, 12), (3, 13), (3, 14)],
        requirements=lambda version, python: [f"openvino=={version}", "nncf", "onnx"],
    ),
    resident_bytes=120 << 20,
    position=11,
    gpu=False,
    on_request=True,
)
