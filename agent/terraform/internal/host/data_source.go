// Package host has the data source hostler_host.
package host

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/session"
	"hostler/terraform/internal/values"
)

// DataSource reads what `hostler host info` shows. It leaves out the figures of use, which differ at every plan.
type DataSource struct {
	Shared *session.Session
}

func (DataSource) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_host"
}

func (DataSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	filesystem := schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
		"mount":          text("Its mount point."),
		"total_bytes":    number("Its size."),
		"allotted_bytes": number("The size that guests see of the roots and managed disks on it."),
	}}
	resp.Schema = schema.Schema{
		MarkdownDescription: "What the host can do, and how much of it is allotted. " +
			"[Host requirements](host-requirements.md#host-info) explains the figures.",
		Attributes: map[string]schema.Attribute{
			"hostname":              text("The host's name."),
			"agent_version":         text("Hostler's version."),
			"libvirt_version":       text("libvirt's version."),
			"qemu_version":          text("QEMU's version."),
			"accelerator":           text("`kvm` or `tcg`."),
			"security_driver":       text("`apparmor`, `selinux` or `none`."),
			"cpus":                  number("Its hardware threads."),
			"cpus_allotted":         number("The vCPUs of all domains that the caller may see."),
			"memory_bytes":          number("Its memory."),
			"memory_allotted_bytes": number("The memory of those domains."),
			"features": schema.MapAttribute{
				ElementType:         types.BoolType,
				Computed:            true,
				MarkdownDescription: "Whether it has each feature, such as `secure-boot` or `virtiofs`.",
			},
			"storage": schema.ListNestedAttribute{
				NestedObject:        filesystem,
				Computed:            true,
				MarkdownDescription: "The filesystems that hold workspaces or allowed paths.",
			},
		},
	}
}

func (d DataSource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	const summary = "Cannot read the host"
	if d.Shared.Agent == nil {
		resp.Diagnostics.AddError(summary, session.ErrHostUnknown.Error())
		return
	}
	reply, err := d.Shared.Agent.GetHost(ctx, &v1.GetHostRequest{})
	if err != nil {
		resp.Diagnostics.AddError(summary, err.Error())
		return
	}
	state := values.ObjectOf(req.Config.Raw)
	for name, value := range attributesOf(reply.Host) {
		state.Set(name, value)
	}
	resp.State.Raw = state.Raw()
}

func attributesOf(host *v1.Host) map[string]any {
	capabilities := host.GetCapabilities()
	features := map[string]bool{}
	for _, feature := range capabilities.GetFeatures() {
		features[feature.Name] = feature.Available
	}
	storage := []any{}
	for _, filesystem := range host.GetStorage() {
		storage = append(storage, map[string]any{
			"mount":          filesystem.Mount,
			"total_bytes":    filesystem.TotalBytes,
			"allotted_bytes": filesystem.AllottedBytes,
		})
	}
	return map[string]any{
		"hostname":              host.GetHostname(),
		"agent_version":         host.GetAgentVersion(),
		"libvirt_version":       capabilities.GetLibvirtVersion(),
		"qemu_version":          capabilities.GetQemuVersion(),
		"accelerator":           capabilities.GetAccelerator(),
		"security_driver":       capabilities.GetSecurityDriver(),
		"cpus":                  host.GetCpus().GetTotal(),
		"cpus_allotted":         host.GetCpus().GetAllotted(),
		"memory_bytes":          host.GetMemory().GetTotalBytes(),
		"memory_allotted_bytes": host.GetMemory().GetAllottedBytes(),
		"features":              features,
		"storage":               storage,
	}
}

func text(description string) schema.Attribute {
	return schema.StringAttribute{Computed: true, MarkdownDescription: description}
}

func number(description string) schema.Attribute {
	return schema.Int64Attribute{Computed: true, MarkdownDescription: description}
}
