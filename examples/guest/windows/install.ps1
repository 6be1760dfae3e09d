# Prepares a Windows image for Coder. Run it once as an administrator, after installing virtio-win's guest tools, which
# bring the QEMU guest agent. $User is the local administrator that Coder's agent runs as.
#Requires -RunAsAdministrator
param([Parameter(Mandatory)] [string] $User)
$ErrorActionPreference = 'Stop'

$folder = 'C:\ProgramData\Hostler'
New-Item -ItemType Directory -Force $folder | Out-Null
# Only SYSTEM and the administrators may read the secrets, or change the scripts that SYSTEM runs.
icacls $folder /inheritance:r /grant:r '*S-1-5-18:(OI)(CI)F' '*S-1-5-32-544:(OI)(CI)F' | Out-Null
if ($LASTEXITCODE) { throw "cannot restrict $folder" }
Copy-Item "$PSScriptRoot\refresh.ps1", "$PSScriptRoot\coder-agent.ps1", "$PSScriptRoot\extend-disk.ps1" $folder

function New-Action([string] $Script) {
    New-ScheduledTaskAction -Execute 'powershell.exe' -Argument "-NoProfile -ExecutionPolicy Bypass -File $folder\$Script"
}

# A task runs below normal priority by default, and so would every shell and build that Coder's agent starts. 4 is normal.
$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -Priority 4
Register-ScheduledTask -Force -TaskName 'Hostler disk' -Action (New-Action 'extend-disk.ps1') -Settings $settings `
    -Trigger (New-ScheduledTaskTrigger -AtStartup) -User 'SYSTEM' -RunLevel Highest
Register-ScheduledTask -Force -TaskName 'Hostler secrets' -Action (New-Action 'refresh.ps1') -Settings $settings `
    -Trigger (New-ScheduledTaskTrigger -AtStartup) -User 'SYSTEM' -RunLevel Highest
Register-ScheduledTask -Force -TaskName 'Coder agent' -Action (New-Action 'coder-agent.ps1') -Settings $settings `
    -Principal (New-ScheduledTaskPrincipal -UserId $User -LogonType S4U -RunLevel Highest)

# A guest that sleeps drops its connection, and Fast Startup would skip the task that runs at boot.
powercfg /change standby-timeout-ac 0
powercfg /hibernate off
