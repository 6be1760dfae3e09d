# Gives C: the room that `root_size` has added behind it. It runs at every boot.
$ErrorActionPreference = 'Stop'

$largest = (Get-PartitionSupportedSize -DriveLetter C).SizeMax
# Windows refuses to extend a partition by less than a megabyte.
if ($largest - (Get-Partition -DriveLetter C).Size -ge 1MB) {
    Resize-Partition -DriveLetter C -Size $largest
}
