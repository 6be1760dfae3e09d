# Replaces an ISO that workspaces hold, and shows at plan time which of them that would disturb.

variable "name" {
  description = "The ISO's name in the catalogue."
  type        = string
  default     = "installer"
}

variable "url" {
  type = string
}

variable "sha256" {
  type = string
}

variable "max_disruption" {
  description = "With live, a guest that cannot take the ISO now gets it at its next boot. With shutdown, it restarts."
  type        = string
  default     = "live"
}

locals {
  put = ["hostler", "iso", "put", "--sha256=${var.sha256}", "--max-disruption=${var.max_disruption}"]
}

resource "terraform_data" "iso" {
  triggers_replace = [var.name, var.sha256]

  provisioner "local-exec" {
    interpreter = concat(local.put, [var.name])
    command     = var.url
  }
}

output "disturbs" {
  description = "Each workspace that holds the ISO, and how much the swap disturbs it."
  value = {
    for target in jsondecode(base64decode(local.dry_run)).operation.targets :
    target.name => lower(trimprefix(target.disruption, "DISRUPTION_"))
  }
}
