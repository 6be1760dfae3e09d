# Only a provider can run a program during a plan, so this example needs hashicorp/external.

terraform {
  required_providers {
    external = { source = "hashicorp/external" }
  }
}

# A refusal fails the plan, with its reason.
data "external" "dry_run" {
  program = concat(["/bin/sh", "${path.module}/dry-run.sh"], local.put, [var.name, var.url])
}

locals {
  dry_run = data.external.dry_run.result.reply
}
