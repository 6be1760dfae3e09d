package store

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"hostler/terraform/internal/agent"
	"hostler/terraform/internal/arguments"
	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
	"hostler/terraform/internal/words"
)

// isos is the ISO catalogue. A new file goes to every workspace that holds the name.
type isos struct{}

func (isos) kind() session.Kind {
	return session.ISO
}

func (isos) description() string {
	return "A name in the ISO catalogue. A new file goes to every workspace that holds it, as policy says. " +
		"A destroy fails while one does. Import it by its name."
}

func (isos) arguments() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"max_disruption": arguments.Ceiling("The most that a new file may disturb a workspace. The default is `live`."),
		"force":          arguments.Force(),
		"never_force":    arguments.NeverForce(),
	}
}

func (isos) proofs() []string {
	return nil
}

func (isos) list(ctx context.Context, client *agent.Client) ([]*v1.Artifact, error) {
	reply, err := client.ListIsos(ctx, &v1.ListIsosRequest{})
	return reply.GetIsos(), err
}

func (isos) putRequest(client *agent.Client, planned values.Object) agent.Change {
	return agent.NewChange(client.PutIso, &v1.PutIsoRequest{
		Name:          planned.Text("name"),
		Sha256:        planned.Text("sha256"),
		Url:           planned.Text("url"),
		MaxDisruption: words.ParseClass(planned.Text("max_disruption")),
		Force:         planned.Flag("force"),
		NeverForce:    planned.Flag("never_force"),
	})
}

func (isos) removeRequest(client *agent.Client, name string) agent.Change {
	return agent.NewChange(client.RemoveIso, &v1.RemoveIsoRequest{Name: name})
}

func (isos) setDefaults(state values.Object) {
	state.Set("force", false)
	state.Set("never_force", false)
}

func (isos) holders(entry *v1.Artifact) []string {
	return entry.GetUsedBy()
}
