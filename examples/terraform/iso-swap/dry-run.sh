#!/bin/sh
# Runs a hostler command as a dry run. An external data source takes only strings, so the reply goes back as base64.
set -eu
reply=$("$@" --dry-run --json)
printf '{"reply": "%s"}\n' "$(printf %s "$reply" | base64 | tr -d '\n')"
