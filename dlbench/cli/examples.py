"""The end of each command's --help: examples, and the contract of any file that it takes."""

_BENCHMARK_FILE = """
A benchmark file defines benchmark(case). It sets up, and returns the call to time, or (setup,
call). case has framework, label, dtype, device, threads, seed and each --param. An optional
expected(case) gives the right result; without it, the times are marked unverified.
"""
_MODEL_FILE = """
Your own model is one of these:
  hf:NAME     a Hugging Face model, NAME@REVISION, or its folder
  FILE.onnx   an ONNX file
  FILE.pt2    a program from torch.export.save
  FILE.keras  a Keras model, for `macro`
  FILE.py     Model, a torch.nn.Module; get_inputs(), a list of random inputs for one call; and
              optionally get_init_inputs(), get_targets(), loss(output, *targets) and
              optimizer(parameters)
  FILE.py     MODEL = dlbench.layers.Model(...), which every framework builds
"""
_RESULT_FILE = (
    "\nA result file is what a measuring command writes, under results/ or to --output.\n"
)

_ENDINGS = {
    "": """
  dlbench micro gemm            which framework multiplies matrices fastest here?
  dlbench macro net.py          which runtime serves your model fastest?
  dlbench judge ref.py mine.py  is your kernel right, and faster?

Each command has its own --help.
""",
    "micro": """
  dlbench micro gemm --shape 512x512x512 --framework numpy,torch
  dlbench micro bench.py --revision main,. --fail-on-regression 5

A table for --cases is a CSV file with a column for each option, such as shape, and a row for
each case.
"""
    + _BENCHMARK_FILE,
    "macro": """
  dlbench macro resnet --batch-size 16,64
  dlbench macro hf:distilbert/distilgpt2 --mode prefill,decode
"""
    + _MODEL_FILE,
    "explain": """
  dlbench explain gpt --framework torch,tensorflow
  dlbench explain net.py
"""
    + _MODEL_FILE,
    "judge": """
  dlbench judge rmsnorm.py mine.py --format markdown
  dlbench judge gemm my_gemm.py --shape 512x512x512
  dlbench judge problems first_try second_try

A reference file defines get_inputs(), a list of random inputs for one call, and either
reference(*inputs) or a torch.nn.Module called Model. A candidate defines candidate(*inputs), or
ModelNew. Against a built-in kernel, candidate takes that kernel's inputs. In folders, a candidate
has its problem's relative path, or KernelBench's level_L_problem_N_sample_S_kernel.py.
""",
    "serving": """
  dlbench serving old=http://127.0.0.1:8080/v1 new=http://127.0.0.1:8081/v1 --rate 1,2
  dlbench serving http://127.0.0.1:8080/v1 --limit ttft_p95=2s,tpot_p95=100ms
  dlbench serving net.py --batch-size 1,8 --limit p99=50ms

A URL is the base of an OpenAI-compatible API, and its key comes from OPENAI_API_KEY. A model is
one that `macro` takes. `dlbench serving URL --help` and `dlbench serving MODEL --help` list the
options.
""",
    "pytest": """
  dlbench pytest tests/test_speed.py --revision main,. --fail-on-regression 5

A test is timed if it takes pytest-benchmark's fixture, as in
  def test_sort(benchmark):
      assert benchmark(sorted, [2, 1]) == [1, 2]
""",
    "bisect": """
  dlbench bisect v1.2 HEAD -- micro bench.py
"""
    + _BENCHMARK_FILE,
    "comm": """
  dlbench comm grpc --size 1KiB,16MiB
  dlbench comm allreduce --ranks 2

A file for --hosts has a host on each line, as in `node1 slots=2`.
""",
    "run": """
  dlbench run quick --output quick.jsonl
  dlbench run suite.toml --dry-run

A suite is a TOML file. Each [[benchmark]] names a command, and has that command's options:
  [defaults]
  budget = 1
  [[benchmark]]
  micro = "gemm"
  shape = ["256x256x256", "1024x1024x1024"]
""",
    "check-tool": """
  dlbench check-tool mytool --network fcn5

A tool script is tools/NAME/NAMEbm.py. It takes the original dlbench's options, such as -network
and -batchSize, and prints its figures as -t TOTAL -a AVERAGE -I EPOCHS.
""",
    "compare": """
  dlbench compare old.jsonl new.jsonl --fail-on-regression 5
"""
    + _RESULT_FILE,
    "report": """
  dlbench report quick.jsonl --format html --output quick.html
"""
    + _RESULT_FILE,
    "doctor": """
  dlbench doctor
  dlbench doctor --device cuda:0
""",
    "cache": """
  dlbench cache
  dlbench cache --clear
""",
    "env": """
  dlbench env create mxnet==1.9.1
  dlbench env list
""",
}


def examples_for(program: str) -> str:
    """Gives the examples for the words that begin a command, such as `dlbench micro gemm`."""
    name, command, *_ = [*program.split(), ""]
    return f"\nexamples:{_ENDINGS[command]}" if name == "dlbench" else ""
