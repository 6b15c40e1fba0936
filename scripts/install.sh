#!/bin/sh
# Installs brainbundles into .venv. Pass extras as the argument: scripts/install.sh clinical,label
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv

# On Linux, PyPI's torch is a CUDA build of several gigabytes. Without an NVIDIA GPU, take the CPU build.
if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then
    .venv/bin/pip install --quiet --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu "torch==2.13.0+cpu"
fi
.venv/bin/pip install --quiet --editable ".${1:+[$1]}"
case "${1:-}" in
*label* | *dev*) .venv/bin/pip install --quiet --no-deps monailabel==0.8.5 ;;
esac
