package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"hostler/terraform/internal/agent"
	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
	"hostler/terraform/internal/words"
)

// privateState is the resource's private state. Users' states hold it, so a field can be added and never changed.
type privateState struct {
	// Reach is what a new file would have done to the workspaces at the last refresh.
	Reach []string `json:"reach,omitempty"`
	// Digest is that of the agent's plan, and passes from a plan to its apply.
	Digest string `json:"digest,omitempty"`
	// Name is the state's, and passes from the plan of an update to that of the creation which replaces it.
	Name string `json:"name,omitempty"`
}

// revision is a resource on its way from one state to the next.
type revision struct {
	shared *session.Session
	shelf  shelf
	config values.Object
	// prior is all null for a creation.
	prior   values.Object
	planned values.Object
}

func (r revision) key() session.Subject {
	return session.Subject{Kind: r.shelf.kind(), Name: r.planned.Text("name")}
}

func (r revision) hasNewFile() bool {
	return !r.planned.IsKnown("sha256") || !strings.EqualFold(r.planned.Text("sha256"), r.prior.Text("sha256"))
}

// hasOtherProof tells whether something else than sha256 vouches for the file, which only the apply learns the digest of.
func (r revision) hasOtherProof() bool {
	return slices.ContainsFunc(r.shelf.proofs(), func(name string) bool { return !r.planned.IsNull(name) })
}

func (r revision) hasSameOrigin() bool {
	differs := func(name string) bool { return r.planned.Differs(r.prior, name) }
	return !r.prior.IsNull("sha256") && !slices.ContainsFunc(append(r.shelf.proofs(), "url"), differs)
}

// planFile sets the digest, which is all that tells one file from another.
func planFile(r revision) error {
	switch {
	case !r.config.IsNull("sha256"):
		r.planned.Copy(r.config, "sha256")
	case r.hasOtherProof() && r.hasSameOrigin():
		r.planned.Copy(r.prior, "sha256")
	case r.hasOtherProof() || !r.config.IsKnown("file"):
		r.planned.SetUnknown("sha256")
	default:
		digest, err := digestOf(r.config.Text("file"))
		if err != nil {
			return err
		}
		r.planned.Set("sha256", digest)
	}
	return nil
}

// whyPartial says why a dry run now would not show what the apply does. It is empty if one would.
func whyPartial(r revision) []string {
	inputs := append([]string{"name", "url", "sha256"}, slices.Sorted(maps.Keys(r.shelf.arguments()))...)
	if r.hasOtherProof() {
		inputs = slices.DeleteFunc(inputs, func(name string) bool { return name == "sha256" })
	}
	return r.shared.WhatIsUnknown(r.planned.Unknown(inputs...))
}

func warnOfPartialPlan(r revision, reasons []string, diagnostics *diag.Diagnostics) {
	summary := fmt.Sprintf("The plan for %s %q is not complete", r.shelf.kind(), r.key().Name)
	detail := words.Section("What the agent will do is not known yet, because", reasons)
	if r.shelf.kind() == session.ISO {
		detail += "\n\nThe apply asks policy, and disturbs no workspace more than max_disruption allows."
	}
	diagnostics.AddWarning(summary, detail)
}

// planCreation also plans the second half of a replacement, which Terraform asks for in the same way.
func planCreation(ctx context.Context, r revision, remembered privateState, diagnostics *diag.Diagnostics) error {
	isReplaced := remembered.Name == r.key().Name
	if r.planned.IsKnown("name") && !isReplaced {
		if err := r.shared.Names.PlanCreation(r.key()); err != nil {
			return err
		}
	}
	r.shared.NewFiles.Put(r.key(), session.Planned)
	if missing := whyPartial(r); len(missing) > 0 {
		warnOfPartialPlan(r, missing, diagnostics)
		return nil
	}
	existing, err := find(ctx, r.shared.Agent, r.shelf, r.key().Name)
	switch {
	case agent.IsHostAway(err):
		warnOfPartialPlan(r, []string{err.Error()}, diagnostics)
		return nil
	case err != nil:
		return err
	case existing == nil:
		_, err = planPut(ctx, r, diagnostics)
		return err
	case isReplaced || r.shared.Refreshed.Get(r.key()):
		return planRemoval(ctx, r.shared.Agent, r.shelf, existing.Name, diagnostics)
	default:
		return session.TakenError(r.key())
	}
}

// planNewFile gives the digest of the agent's plan.
func planNewFile(ctx context.Context, r revision, remembered privateState, diagnostics *diag.Diagnostics) (string, error) {
	r.shared.NewFiles.Put(r.key(), session.Planned)
	if missing := whyPartial(r); len(missing) > 0 {
		warnOfPartialPlan(r, missing, diagnostics)
		return "", nil
	}
	digest, err := planPut(ctx, r, diagnostics)
	if err == nil && !r.shared.Refreshed.Get(r.key()) {
		err = checkReachesNoFurther(ctx, r, remembered.Reach)
	}
	return digest, err
}

// planPut warns of each workspace whose guest is disturbed, and gives the plan's digest.
func planPut(ctx context.Context, r revision, diagnostics *diag.Diagnostics) (string, error) {
	plan, err := r.shelf.putRequest(r.shared.Agent, r.planned).DryRun(ctx)
	for _, target := range plan.GetTargets() {
		if target.Disruption > v1.Disruption_DISRUPTION_NONE {
			// Terraform shows only the first of the warnings that share a summary.
			summary := fmt.Sprintf("The new ISO %q disturbs workspace %q (class %s)",
				plan.Subject, target.Name, words.Class(target.Disruption))
			diagnostics.AddWarning(summary, words.Plan(plan, target.Name))
		}
	}
	return plan.GetPlanDigest(), err
}

// planOldName plans the removal of the state's name, if the resource is destroyed or renamed.
func planOldName(ctx context.Context, r revision, diagnostics *diag.Diagnostics) error {
	name := r.prior.Text("name")
	if err := r.shared.Names.PlanExisting(session.Subject{Kind: r.shelf.kind(), Name: name}); err != nil {
		return err
	}
	if r.shared.Agent == nil || !r.planned.Differs(r.prior, "name") {
		return nil
	}
	return planRemoval(ctx, r.shared.Agent, r.shelf, name, diagnostics)
}

// planRemoval cannot tell whether the workspaces that hold an ISO go in the same apply, so it only warns of them.
func planRemoval(ctx context.Context, client *agent.Client, on shelf, name string, diagnostics *diag.Diagnostics) error {
	entry, err := find(ctx, client, on, name)
	if err != nil || entry == nil {
		return err
	}
	if holders := on.holders(entry); len(holders) > 0 {
		diagnostics.AddWarning(
			fmt.Sprintf("The %s %q is in use", on.kind(), name),
			words.Section("Its removal fails unless these workspaces are deleted, or let go of it, before", holders),
		)
		return nil
	}
	_, err = on.removeRequest(client, name).DryRun(ctx)
	return err
}
