# N cloud-init workers from one base image, each with a static address.

variable "image" {
  description = "A cloud image: a path on the host, or a name in the image store."
  type        = string
}

variable "ssh_key" {
  description = "A public key for the image's default user."
  type        = string
}

variable "workers" {
  type    = number
  default = 3
}

variable "subnet" {
  description = "The subnet of libvirt's default network. Keep its DHCP range clear of the workers, which start at .201."
  type        = string
  default     = "192.168.122.0/24"
}

locals {
  gateway   = cidrhost(var.subnet, 1)
  addresses = { for index in range(var.workers) : "worker-${index + 1}" => cidrhost(var.subnet, 201 + index) }
  # Only netplan can match a NIC by a pattern of names, so each worker gets a MAC that ends in its address.
  macs = { for name, address in local.addresses : name => format("52:54:00:%02x:%02x:%02x", slice(split(".", address), 1, 4)...) }
}

module "worker" {
  source   = "../modules/workspace"
  for_each = local.addresses

  name       = each.key
  transition = "start"
  spec = {
    image     = var.image
    cpus      = 2
    memory    = "2GiB"
    root_size = "20GiB"
    labels    = { role = "worker" }
    networks  = [{ network = "default", mac = local.macs[each.key] }]
    ready     = { cloud_init = true, cloud_init_errors = "fail", timeout = "10m" }

    cloud_init = {
      user_data = "#cloud-config\n${yamlencode({
        ssh_authorized_keys = [var.ssh_key]
        packages            = ["qemu-guest-agent"]
        runcmd              = ["systemctl start qemu-guest-agent"]
      })}"
      network_config = yamlencode({
        version = 2
        ethernets = {
          primary = {
            match       = { macaddress = local.macs[each.key] }
            addresses   = ["${each.value}/${split("/", var.subnet)[1]}"]
            routes      = [{ to = "0.0.0.0/0", via = local.gateway }]
            nameservers = { addresses = [local.gateway] }
          }
        }
      })
    }
  }
}

output "addresses" {
  value = local.addresses
}
