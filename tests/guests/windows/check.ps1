# Runs the scripts that prepare a Windows guest, on any system, with stand-ins for the commands that only Windows has.
$ErrorActionPreference = 'Stop'
$scripts = Join-Path $PSScriptRoot '../../../examples/guest/windows'
$tasks = @{}
$copied = [Collections.Generic.List[string]]::new()
$resizes = [Collections.Generic.List[long]]::new()

function New-Item {}
function icacls {}
function powercfg {}
function Copy-Item($Path) { $Path | ForEach-Object { $copied.Add($_.Split('\')[-1]) } }
function New-ScheduledTaskPrincipal {}
function New-ScheduledTaskAction($Argument) { $Argument.Split('\')[-1] }
function New-ScheduledTaskTrigger([switch] $AtStartup) { $AtStartup.IsPresent }
function New-ScheduledTaskSettingsSet($Priority = 7) { $Priority }
function Register-ScheduledTask($Action, $Settings, $Trigger) {
    $tasks[$Action] = @{ Priority = $Settings; RunsAtBoot = $Trigger }
}
function Get-Partition { @{ Size = 60GB } }
function Get-PartitionSupportedSize { @{ SizeMax = 60GB + $room } }
function Resize-Partition($Size) { $resizes.Add($Size) }

& "$scripts/install.ps1" -User coder
if ($tasks['coder-agent.ps1'].Priority -ne 4) { throw "Coder's agent does not run at normal priority" }
if (-not $tasks['extend-disk.ps1'].RunsAtBoot) { throw 'no task extends C: at boot' }
foreach ($script in $tasks.Keys) {
    if ($script -notin $copied) { throw "$script is not installed" }
}

foreach ($room in 0, 4KB, 40GB) {
    & "$scripts/extend-disk.ps1"
}
if ("$resizes" -ne "$(100GB)") { throw "C: should grow once, to 100 GB, and was resized to: $resizes" }
