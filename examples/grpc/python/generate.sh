#!/bin/sh
# Writes the package `hostler` into the current folder. Usage: generate.sh PROTO_FOLDER
set -eu
python -m grpc_tools.protoc --proto_path="$1" --python_out=. --grpc_python_out=. --mypy_out=quiet:. \
    --mypy_grpc_out=quiet:. "$1"/hostler/v1/*.proto
