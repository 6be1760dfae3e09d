package store

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"hostler/terraform/internal/agent"
	"hostler/terraform/internal/arguments"
	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
)

// images is the image store. A root keeps the file that it was made from, so no change here reaches a workspace.
type images struct{}

func (images) kind() session.Kind {
	return session.Image
}

func (images) description() string {
	return "A name in the image store. A new file changes no workspace until its root is replaced. " +
		"A destroy keeps the file while a workspace needs it. Import it by its name."
}

func (images) arguments() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"format": arguments.Text("`raw` stores the bytes as they are, and `qcow2` refuses all else. It counts when a file is stored."),
		"sha512": proof("The SHA-512 of the file at `url`, in place of `sha256`.", "checksums"),
		"checksums": proof("The URL of a checksum list that names the file at `url`, in place of `sha256`. "+
			"It is read when the file is stored, so a newer file there changes no plan.", "sha512"),
	}
}

func proof(description, other string) schema.Attribute {
	attribute := arguments.Text(description)
	attribute.Validators = []validator.String{
		stringvalidator.AlsoRequires(path.MatchRoot("url")),
		stringvalidator.ConflictsWith(path.MatchRoot("sha256"), path.MatchRoot(other)),
	}
	return attribute
}

func (images) proofs() []string {
	return []string{"sha512", "checksums"}
}

func (images) list(ctx context.Context, client *agent.Client) ([]*v1.Artifact, error) {
	reply, err := client.ListImages(ctx, &v1.ListImagesRequest{})
	return reply.GetImages(), err
}

func (images) putRequest(client *agent.Client, planned values.Object) agent.Change {
	return agent.NewChange(client.PutImage, &v1.PutImageRequest{
		Name:      planned.Text("name"),
		Sha256:    planned.Text("sha256"),
		Sha512:    planned.Text("sha512"),
		Checksums: planned.Text("checksums"),
		Url:       planned.Text("url"),
		Format:    planned.Text("format"),
	})
}

func (images) removeRequest(client *agent.Client, name string) agent.Change {
	return agent.NewChange(client.RemoveImage, &v1.RemoveImageRequest{Name: name})
}

func (images) setDefaults(values.Object) {}

func (images) holders(*v1.Artifact) []string {
	return nil
}
