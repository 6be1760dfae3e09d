// Package store has the resources hostler_image and hostler_iso. Each is a name with a file, which goes by its digest.
package store

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"hostler/terraform/internal/arguments"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
)

// Resource translates between the framework and the functions of this package.
type Resource struct {
	shared *session.Session
	shelf  shelf
}

var (
	_ resource.ResourceWithModifyPlan  = Resource{}
	_ resource.ResourceWithImportState = Resource{}
)

// Image is hostler_image.
func Image(shared *session.Session) Resource {
	return Resource{shared: shared, shelf: images{}}
}

// ISO is hostler_iso.
func ISO(shared *session.Session) Resource {
	return Resource{shared: shared, shelf: isos{}}
}

func (s Resource) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + strings.ToLower(string(s.shelf.kind()))
}

func (s Resource) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	attributes := s.shelf.arguments()
	file := arguments.Text("A file where Terraform runs, which is uploaded. Give this or `url`.")
	file.Validators = []validator.String{stringvalidator.ExactlyOneOf(path.MatchRoot("url"))}
	url := arguments.Text("An http or https URL, which the agent downloads.")
	var proofs []validator.String
	for _, name := range append([]string{"sha256"}, s.shelf.proofs()...) {
		proofs = append(proofs, stringvalidator.AlsoRequires(path.MatchRoot(name)))
	}
	url.Validators = []validator.String{stringvalidator.Any(proofs...)}
	maps.Copy(attributes, map[string]schema.Attribute{
		"name": arguments.RequiredText("The name by which workspaces refer to it."),
		"file": file,
		"url":  url,
		"sha256": schema.StringAttribute{
			Optional:            true,
			Computed:            true,
			MarkdownDescription: "The file's digest. `url` needs a digest. Without it, every plan reads all of `file`.",
		},
	})
	resp.Schema = schema.Schema{
		MarkdownDescription: s.shelf.description(),
		Attributes:          attributes,
		Blocks:              session.TimeoutsBlock(ctx),
	}
}

func (s Resource) ImportState(_ context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	state := values.ObjectOf(resp.State.Raw)
	state.Set("name", req.ID)
	s.shelf.setDefaults(state)
	resp.State.Raw = state.Raw()
}

func (s Resource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	state := values.ObjectOf(req.State.Raw)
	name := state.Text("name")
	if s.shared.Agent == nil {
		summary := fmt.Sprintf("The %s %q was not refreshed", s.shelf.kind(), name)
		resp.Diagnostics.AddWarning(summary, session.ErrHostUnknown.Error())
		return
	}
	entry, err := find(ctx, s.shared.Agent, s.shelf, name)
	if s.failed(&resp.Diagnostics, "read", name, err) {
		return
	}
	switch {
	case entry == nil:
		resp.State.RemoveResource(ctx)
		return
	case entry.SizeBytes == 0:
		// The name has lost its file, so the next apply stores that again.
		state.Set("sha256", nil)
	case !strings.EqualFold(entry.Sha256, state.Text("sha256")):
		state.Set("sha256", entry.Sha256)
		// They vouched for another file, so the next apply stores theirs again.
		for _, name := range s.shelf.proofs() {
			state.Set(name, nil)
		}
	}
	reached, err := reach(ctx, s.shared.Agent, s.shelf, entry, state)
	if s.failed(&resp.Diagnostics, "read", name, err) {
		return
	}
	s.shared.Refreshed.Put(session.Subject{Kind: s.shelf.kind(), Name: name}, true)
	resp.State.Raw = state.Raw()
	values.Save(ctx, resp.Private, privateState{Reach: reached}, &resp.Diagnostics)
}

func (s Resource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	r := revision{
		shared:  s.shared,
		shelf:   s.shelf,
		config:  values.ObjectOf(req.Config.Raw),
		prior:   values.ObjectOf(req.State.Raw),
		planned: values.ObjectOf(req.Plan.Raw),
	}
	if !req.State.Raw.IsNull() {
		s.failed(&resp.Diagnostics, "plan", r.prior.Text("name"), planOldName(ctx, r, &resp.Diagnostics))
	}
	if req.Plan.Raw.IsNull() || s.failed(&resp.Diagnostics, "store", r.key().Name, planFile(r)) {
		return
	}
	remembered := values.Load[privateState](ctx, req.Private, &resp.Diagnostics)
	var err error
	switch {
	case req.State.Raw.IsNull():
		err = planCreation(ctx, r, remembered, &resp.Diagnostics)
	case r.planned.Differs(r.prior, "name"):
		resp.RequiresReplace.Append(path.Root("name"))
	case r.hasNewFile():
		remembered.Digest, err = planNewFile(ctx, r, remembered, &resp.Diagnostics)
	}
	s.failed(&resp.Diagnostics, "store", r.key().Name, err)
	remembered.Name = r.prior.Text("name")
	resp.Plan.Raw = r.planned.Raw()
	values.Save(ctx, resp.Private, remembered, &resp.Diagnostics)
}

func (s Resource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	ctx, cancel := session.WithTimeout(ctx, req.Plan, timeouts.Value.Create, &resp.Diagnostics)
	defer cancel()
	r := revision{shared: s.shared, shelf: s.shelf, planned: values.ObjectOf(req.Plan.Raw)}
	mayExist, err := create(ctx, r, &resp.Diagnostics)
	s.failed(&resp.Diagnostics, "store", r.key().Name, err)
	if mayExist {
		learnDigest(ctx, r)
		resp.State.Raw = r.planned.Raw()
	}
}

func (s Resource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	ctx, cancel := session.WithTimeout(ctx, req.Plan, timeouts.Value.Update, &resp.Diagnostics)
	defer cancel()
	r := revision{shared: s.shared, shelf: s.shelf, prior: values.ObjectOf(req.State.Raw), planned: values.ObjectOf(req.Plan.Raw)}
	if r.hasNewFile() {
		remembered := values.Load[privateState](ctx, req.Private, &resp.Diagnostics)
		if s.failed(&resp.Diagnostics, "store", r.key().Name, replaceFile(ctx, r, remembered.Digest, &resp.Diagnostics)) {
			return
		}
	}
	learnDigest(ctx, r)
	resp.State.Raw = r.planned.Raw()
}

func (s Resource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	ctx, cancel := session.WithTimeout(ctx, req.State, timeouts.Value.Delete, &resp.Diagnostics)
	defer cancel()
	state := values.ObjectOf(req.State.Raw)
	s.failed(&resp.Diagnostics, "remove", state.Text("name"), remove(ctx, s.shared.Agent, s.shelf, state))
}

// failed reports err, if there is one.
func (s Resource) failed(diagnostics *diag.Diagnostics, verb, name string, err error) bool {
	if err != nil {
		diagnostics.AddError(fmt.Sprintf("Cannot %s %s %q", verb, s.shelf.kind(), name), err.Error())
	}
	return err != nil
}
