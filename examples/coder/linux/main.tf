# A Coder template for a Linux VM. /home is a data disk, so it survives a reset of the system disk.
# Copy this folder with `cp -RL`, which turns its two links into files that Coder can upload.

terraform {
  required_providers {
    coder = { source = "coder/coder" }
  }
}

variable "endpoint" {
  description = "The host's agent, such as https://kvm1.example.com:7420. Empty: as the provisioner's client finds it."
  type        = string
  default     = ""
}

variable "image" {
  description = "A Debian or Ubuntu cloud image: a name in the image store, or a path on the host."
  type        = string
  default     = "debian-12"
}

data "coder_workspace" "me" {}

data "coder_workspace_owner" "me" {}

data "coder_parameter" "memory" {
  name         = "memory"
  display_name = "Memory (GiB)"
  description  = "A change takes effect at the next cold start."
  type         = "number"
  default      = 4
  mutable      = true
}

data "coder_parameter" "reset" {
  name         = "reset"
  display_name = "Reset the system disk"
  description  = "Start from a fresh copy of the image. /home is kept."
  type         = "bool"
  default      = false
  mutable      = true
  ephemeral    = true
}

resource "coder_agent" "main" {
  count = data.coder_workspace.me.start_count
  os    = "linux"
  arch  = "amd64"
}

locals {
  home = "/dev/disk/by-id/virtio-home"
  cloud_config = merge(yamldecode(file("${path.module}/cloud-config.yaml")), {
    # blkid exits with 2 when it finds no filesystem, so only a new disk is formatted.
    bootcmd = ["blkid -p ${local.home}; [ $? != 2 ] || mkfs.ext4 -q ${local.home}"]
    mounts  = [[local.home, "/home", "ext4", "defaults"]]
  })
}

module "vm" {
  source = "./workspace"

  # A workspace can be renamed, and its id never changes.
  name             = "coder-${data.coder_workspace.me.id}"
  endpoint         = var.endpoint
  transition       = data.coder_workspace.me.transition
  build_id         = timestamp()
  rebuild_key      = tobool(data.coder_parameter.reset.value) ? timestamp() : ""
  disks_on_destroy = "delete"

  secrets = {
    CODER_AGENT_TOKEN = one(coder_agent.main[*].token)
    CODER_INIT_SCRIPT = one(coder_agent.main[*].init_script)
  }

  spec = {
    image     = var.image
    cpus      = 4
    memory    = "${data.coder_parameter.memory.value}GiB"
    labels    = { owner = data.coder_workspace_owner.me.name, workspace = data.coder_workspace.me.name }
    root_size = "30GiB"
    disks     = [{ serial = "home", size = "50GiB" }]
    ready     = { cloud_init = true, cloud_init_errors = "fail", timeout = "15m" }

    cloud_init = {
      user_data = "#cloud-config\n${yamlencode(local.cloud_config)}"
      meta_data = yamlencode({ local-hostname = lower(data.coder_workspace.me.name) })
    }
  }
}
