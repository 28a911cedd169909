import pytest

from dlbench import layers, plugin


def test_a_plugins_pass_calls_a_layer_that_it_lacks_unsupported():
    network = layers.Model(input=(4,), layers=[layers.Dense(2)])._network
    with pytest.raises(plugin.Unsupported, match="dense layer"):
        plugin.LayerPass({}, training=False).through(network.layers, None)


def test_a_layer_that_a_framework_lacks_is_no_crash(dlbench):
    (dlbench.folder / "net.py").write_text(
        "from dlbench.layers import *\nMODEL = Model(input=(4,), layers=[Dense(2)])"
    )
    python = dlbench.python_with("""
        import sys
        def forget(event, arguments):
            for own in vars(sys.modules.get("dlbench.frameworks.numpy.layers", sys)).values():
                if isinstance(own, type) and "_dense" in vars(own):
                    del own._dense
        sys.addaudithook(lambda event, arguments: event == "exec" and forget(event, arguments))
    """)
    [row] = dlbench.rows_of("macro", "net.py", f"--framework=numpy@{python}", status=2)
    assert (row["status"], "dense layer" in row["reason"]) == ("unsupported", True)
