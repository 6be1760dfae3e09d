# A Coder template for a Windows 11 VM, from an image that examples/guest/windows/install.ps1 has prepared.
# Copy this folder with `cp -RL`, which turns its link into files that Coder can upload.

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
  description = "The prepared image: a name in the image store, or a path on the host."
  type        = string
  default     = "windows-11"
}

data "coder_workspace" "me" {}

data "coder_workspace_owner" "me" {}

data "coder_parameter" "memory" {
  name         = "memory"
  display_name = "Memory (GiB)"
  description  = "A change takes effect at the next cold start."
  type         = "number"
  default      = 8
  mutable      = true
}

data "coder_parameter" "reset" {
  name         = "reset"
  display_name = "Reset the system disk"
  description  = "Start from a fresh copy of the image. Everything on C: is lost."
  type         = "bool"
  default      = false
  mutable      = true
  ephemeral    = true
}

resource "coder_agent" "main" {
  count = data.coder_workspace.me.start_count
  os    = "windows"
  arch  = "amd64"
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
  # Windows installs updates while it shuts down, and cutting its power then can break it.
  never_force = true

  secrets = {
    CODER_AGENT_TOKEN = one(coder_agent.main[*].token)
    CODER_INIT_SCRIPT = one(coder_agent.main[*].init_script)
  }

  spec = {
    image     = var.image
    cpus      = 4
    memory    = "${data.coder_parameter.memory.value}GiB"
    labels    = { owner = data.coder_workspace_owner.me.name, workspace = data.coder_workspace.me.name }
    root_size = "100GiB"
    # UEFI with Secure Boot, a TPM, Hyper-V features, a local clock and SATA disks.
    guest_os = "windows"
    ready    = { agent = true, timeout = "15m" }
    stop     = { timeout = "25m", force = "never" }
  }
}
