// Terraform and OpenTofu start this program, which is Hostler's provider. It is a thin client of the agent: the agent
// judges every value and makes every plan. docs/development/architecture.md describes its parts.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"hostler/terraform/internal/provider"
)

func main() {
	options := providerserver.ServeOpts{Address: "terraform.local/hostler/hostler"}
	if err := providerserver.Serve(context.Background(), provider.New, options); err != nil {
		log.Fatal(err)
	}
}
