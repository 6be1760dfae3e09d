package store

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"hostler/terraform/internal/agent"
	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
)

// shelf is all in which images and ISOs differ.
type shelf interface {
	kind() session.Kind
	description() string
	// arguments are those that the other resource lacks.
	arguments() map[string]schema.Attribute
	// proofs are those of the arguments that can vouch for a URL in place of sha256.
	proofs() []string
	// setDefaults gives an imported resource the defaults of those.
	setDefaults(state values.Object)
	list(ctx context.Context, client *agent.Client) ([]*v1.Artifact, error)
	putRequest(client *agent.Client, planned values.Object) agent.Change
	removeRequest(client *agent.Client, name string) agent.Change
	// holders are the workspaces that a new file would reach.
	holders(entry *v1.Artifact) []string
}

// find gives nil if the shelf lacks the name.
func find(ctx context.Context, client *agent.Client, on shelf, name string) (*v1.Artifact, error) {
	entries, err := on.list(ctx, client)
	for _, entry := range entries {
		if entry.Name == name && name != "" {
			return entry, nil
		}
	}
	return nil, err
}
