# A Flatcar VM with a folder of the host. It gets a new root whenever its Butane config changes.
# The client converts the config, so `butane` must be on the PATH.

variable "image" {
  description = "Flatcar's QEMU image: a path on the host, or a name in the image store."
  type        = string
}

variable "share" {
  description = "A folder on the host, which the guest mounts at /mnt/data."
  type        = string
}

module "flatcar" {
  source = "../modules/workspace"

  name       = "flatcar"
  transition = "start"
  # Ignition runs only at a root's first boot. With a lower ceiling, a changed config would stay pending.
  max_disruption = "reimage"
  # The spec holds only the config's path, so this tells Terraform when the files have changed.
  build_id = sha256(join("", [for name in ["config.bu", "motd"] : filesha256("${path.module}/${name}")]))

  spec = {
    image    = var.image
    cpus     = 2
    memory   = "2GiB"
    shares   = [{ path = var.share, tag = "data", driver = "virtiofs" }]
    ignition = { butane_file = "${path.module}/config.bu", flavor = "flatcar" }
    ready    = { agent = true }
  }
}
