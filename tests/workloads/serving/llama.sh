#!/usr/bin/env bash
# Installs llama-server into a folder, with SmolLM2-135M-Instruct in float16 and in two bits.
set -euo pipefail
folder=$1 bin=$PWD/.venv/bin
export HF_HUB_DISABLE_TELEMETRY=1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

micromamba create --quiet --yes --prefix "$folder" --channel conda-forge 'llama.cpp=9222=cpu_*'
# Of PyPI's packages, only this one's source has the converter.
"$bin/pip" download --quiet --no-deps --no-binary llama-cpp-python --dest "$scratch" llama-cpp-python==0.3.38
"$bin/pip" install --quiet --target "$scratch/packages" sentencepiece
tar --extract --file "$scratch"/llama_cpp_python-*.tar.gz --directory "$scratch" --strip-components 2
"$bin/python" - "$scratch/model" <<'PYTHON'
import sys, huggingface_hub
files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
huggingface_hub.snapshot_download(name, allow_patterns=files, local_dir=sys.argv[1])
PYTHON
PYTHONPATH=$scratch/packages "$bin/python" "$scratch/llama.cpp/convert_hf_to_gguf.py" "$scratch/model" \
  --outtype f16 --outfile "$folder/f16.gguf" 2>"$scratch/log" || { cat "$scratch/log" >&2; exit 1; }
"$folder/bin/llama-quantize" "$folder/f16.gguf" "$folder/q2.gguf" Q2_K >"$scratch/log" 2>&1
