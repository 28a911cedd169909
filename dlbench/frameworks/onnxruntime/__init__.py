from dlbench.frameworks.catalogue import Framework, Recipe

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
# Both builds install the same files, so one must go before the other comes.
HOW_TO_GET_CUDA = (
    "run `pip uninstall onnxruntime onnxruntime-gpu`, and then "
    "`pip install 'onnxruntime-gpu[cuda,cudnn]' onnx`"
)

FRAMEWORK = Framework(
    module="onnxruntime",
    recipe=Recipe(
        version="1.32.0",
        pythons=[(3, 11), (3, 12), (3, 13), (3, 14)],
        requirements=lambda version, python: [f"onnxruntime=={version}", "onnx", "sympy"],
    ),
    resident_bytes=80 << 20,
    variables=lambda setup: NO_TELEMETRY,
    position=10,
    gpu=False,  # Only users' models run there.
    on_request=True,
)
