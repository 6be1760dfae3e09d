# Copies the secrets from Hostler's CD to the folder `secrets` beside this script, and restarts Coder's agent if they
# have changed. It runs at every boot, and when the agent has swapped the CD. Exit code 0 says that they have arrived.
$ErrorActionPreference = 'Stop'
$secrets = Join-Path $PSScriptRoot 'secrets'

# Windows takes a moment to notice a new CD.
$deadline = (Get-Date).AddSeconds(20)
while ($true) {
    $drive = [IO.DriveInfo]::GetDrives() |
        Where-Object { $_.DriveType -eq 'CDRom' -and $_.IsReady -and $_.VolumeLabel -eq 'HOSTLER' } |
        Select-Object -First 1
    if ($drive) { break }
    if ((Get-Date) -gt $deadline) { throw 'found no CD with the label HOSTLER' }
    Start-Sleep -Seconds 1
}

function Get-Digest([string] $Folder) {
    (Get-ChildItem $Folder -File | Sort-Object Name | ForEach-Object { $_.Name + (Get-FileHash $_.FullName).Hash }) -join ','
}

New-Item -ItemType Directory -Force $secrets | Out-Null
$changed = (Get-Digest $drive.Name) -ne (Get-Digest $secrets)
if ($changed) {
    Get-ChildItem $secrets | Remove-Item -Force
    Get-ChildItem $drive.Name -File | Copy-Item -Destination $secrets
    Stop-ScheduledTask -TaskName 'Coder agent'
}

# Coder's init script starts the agent as a process of its own, named sshd.exe, which outlives the task.
$agents = @(Get-CimInstance Win32_Process -Filter "Name = 'sshd.exe' AND CommandLine LIKE '% agent%'")
if ($changed) {
    $agents | ForEach-Object { Stop-Process -Id $_.ProcessId -Force -ErrorAction SilentlyContinue }
}
if ($changed -or -not $agents) {
    Start-ScheduledTask -TaskName 'Coder agent'
}
