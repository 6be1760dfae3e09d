package store

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"hostler/terraform/internal/agent"
	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
	"hostler/terraform/internal/words"
)

// create also tells whether the name may be there now, which it can be after a failure too.
func create(ctx context.Context, r revision, diagnostics *diag.Diagnostics) (mayExist bool, err error) {
	client, name := r.shared.Agent, r.key().Name
	// The look comes after the dry run, whose digest keeps anybody from taking the name for another file later.
	plan, err := r.shelf.putRequest(client, r.planned).DryRun(ctx)
	if err != nil {
		return false, err
	}
	existing, err := find(ctx, client, r.shelf, name)
	if err != nil {
		return false, err
	}
	if existing != nil {
		return false, session.TakenError(r.key())
	}
	if err = put(ctx, r, plan, diagnostics); err == nil {
		return true, nil
	}
	stored, lookErr := find(context.WithoutCancel(ctx), client, r.shelf, name)
	isOurs := stored != nil && (r.hasOtherProof() || strings.EqualFold(stored.Sha256, r.planned.Text("sha256")))
	return lookErr != nil || isOurs, err
}

// replaceFile does what the plan with that digest has shown, or nothing.
func replaceFile(ctx context.Context, r revision, planDigest string, diagnostics *diag.Diagnostics) error {
	plan, err := r.shelf.putRequest(r.shared.Agent, r.planned).DryRun(ctx)
	if err != nil {
		return err
	}
	if plan.PlanDigest != planDigest {
		return agent.ErrPlanChanged
	}
	return put(ctx, r, plan, diagnostics)
}

// put uploads a file only if the agent lacks it.
func put(ctx context.Context, r revision, plan *v1.Operation, diagnostics *diag.Diagnostics) error {
	client := r.shared.Agent
	needsFile := slices.ContainsFunc(plan.Steps, func(step *v1.Step) bool { return step.Kind == words.StoreStep })
	if needsFile && !r.planned.IsNull("file") {
		if err := upload(ctx, client, r.planned.Text("file"), r.planned.Text("sha256")); err != nil {
			return err
		}
	}
	operation, err := client.Run(ctx, r.shelf.putRequest(client, r.planned), agent.NewRequestID(), plan.PlanDigest)
	if err != nil {
		return err
	}
	r.shared.NewFiles.Put(r.key(), session.Stored)
	remarks := slices.Clone(operation.Warnings)
	for _, target := range operation.Targets {
		for _, note := range target.Notes {
			remarks = append(remarks, target.Name+": "+note)
		}
	}
	if len(remarks) > 0 {
		diagnostics.AddWarning(words.RemarksOn(string(r.shelf.kind()), r.key().Name), strings.Join(remarks, "\n\n"))
	}
	return nil
}

// learnDigest fills in the sha256 that the plan could not know. If the look fails, the next refresh does that.
func learnDigest(ctx context.Context, r revision) {
	if r.planned.IsKnown("sha256") {
		return
	}
	r.planned.Set("sha256", nil)
	if entry, _ := find(context.WithoutCancel(ctx), r.shared.Agent, r.shelf, r.key().Name); entry != nil {
		r.planned.Set("sha256", entry.Sha256)
	}
}

// remove leaves a name alone that somebody has given another file since the plan.
func remove(ctx context.Context, client *agent.Client, on shelf, state values.Object) error {
	name := state.Text("name")
	entry, err := find(ctx, client, on, name)
	if err != nil || entry == nil {
		return err
	}
	if digest := state.Text("sha256"); digest != "" && !strings.EqualFold(entry.Sha256, digest) {
		return agent.ErrPlanChanged
	}
	_, err = client.Run(ctx, on.removeRequest(client, name), agent.NewRequestID(), "")
	return err
}
