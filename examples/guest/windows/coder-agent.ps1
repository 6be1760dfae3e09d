# Runs Coder's init script with the current token.
$secrets = Join-Path $PSScriptRoot 'secrets'
$env:CODER_AGENT_TOKEN_FILE = Join-Path $secrets 'CODER_AGENT_TOKEN'
& ([scriptblock]::Create((Get-Content -Raw -Encoding UTF8 (Join-Path $secrets 'CODER_INIT_SCRIPT'))))
