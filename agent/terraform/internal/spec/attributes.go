// Package spec maps the keys of a spec to attributes, and back. It checks no value, since the agent does.
package spec

import (
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"hostler/terraform/internal/arguments"
)

type attributes = map[string]schema.Attribute

// Names are the top-level keys, in order.
var Names = slices.Sorted(maps.Keys(Attributes()))

// Fixed are the keys that cannot change once the workspace exists.
var Fixed = []string{"guest_os", "machine", "firmware", "secure_boot", "disk_bus", "cdrom_bus", "storage"}

// Attributes has one attribute for each top-level key. Each is computed too, so that a plan can keep an imported value
// which the configuration leaves out.
func Attributes() map[string]schema.Attribute {
	return attributes{
		"image":           textKey("A name in the image store, a path on the host, or a URL. It is needed to create a workspace."),
		"image_sha256":    textKey("The image's digest. A URL needs it, or one of the next two."),
		"image_sha512":    textKey("The SHA-512 of an image at a URL."),
		"image_checksums": textKey("The URL of a checksum list that names the file of an image at a URL."),
		"clone":           textKey("`linked` or `full`."),
		"root_size":       textKey("Such as `40GiB`. It grows, and never shrinks."),
		"cpus":            schema.NumberAttribute{Optional: true, Computed: true, MarkdownDescription: "The number of vCPUs."},
		"memory":          textKey("Such as `8GiB`."),
		"cpu_mode":        textKey("`host-passthrough`, `host-model`, `maximum` or `baseline`."),
		"graphics":        textKey("`none`, `vnc` or `spice`."),
		"graphics_listen": textKey("The display's address on the host."),
		"tpm":             flagKey("An emulated TPM 2.0."),
		"autostart":       flagKey("The agent starts it after each boot of the host."),
		"restart":         textKey("`never` or `on-crash`."),
		"guest_os":        textKey("`linux` or `windows`. Fixed at creation."),
		"machine":         textKey("`q35` or `pc`. Fixed at creation."),
		"firmware":        textKey("`bios` or `uefi`. Fixed at creation."),
		"secure_boot":     flagKey("Implies `uefi`. Fixed at creation."),
		"disk_bus":        textKey("`virtio`, `scsi` or `sata`. Fixed at creation."),
		"cdrom_bus":       textKey("`scsi` or `sata`. Fixed at creation."),
		"labels": schema.MapAttribute{
			ElementType:         types.StringType,
			Optional:            true,
			Computed:            true,
			MarkdownDescription: "Text by key, for policy and `hostler list`.",
		},
		"ssh_keys": schema.ListAttribute{
			ElementType:         types.StringType,
			Optional:            true,
			Computed:            true,
			MarkdownDescription: "Public keys for the image's default user, each the text of a `.pub` file. A change needs a new root.",
		},
		"storage": tableKey("Where the workspace's files go. Fixed at creation.", attributes{
			"dir":  arguments.Text("A folder on the host."),
			"pool": arguments.Text("A libvirt pool that is backed by a folder."),
		}),
		"boot": tableKey("What the guest boots from.", attributes{
			"order": schema.ListAttribute{
				ElementType:         types.StringType,
				Optional:            true,
				MarkdownDescription: "Of `disk`, `cdrom` and `network`.",
			},
			"kernel":  arguments.Text("A kernel on the host."),
			"initrd":  arguments.Text("Its initial RAM disk."),
			"cmdline": arguments.Text("Its command line."),
		}),
		"ready": tableKey("The checks that an apply waits for.", attributes{
			"address":           arguments.Flag("The guest has an address, so that `addresses` is not empty."),
			"agent":             arguments.Flag("The QEMU guest agent answers."),
			"console":           arguments.Text("The serial console has shown this text."),
			"tcp_port":          arguments.Number("The guest answers on this port."),
			"cloud_init":        arguments.Flag("cloud-init has finished."),
			"cloud_init_errors": arguments.Text("`warn` or `fail`."),
			"timeout":           arguments.Text("The limit for all of them, such as `5m`."),
		}),
		"stop": tableKey("What policy is told when the guest must go down.", attributes{
			"timeout": arguments.Text("How long the guest may take, such as `10m`."),
			"force":   arguments.Text("`never` or `after-timeout`."),
		}),
		"snapshots": tableKey("Automatic snapshots.", attributes{
			"before_rebuild": arguments.Flag("Take one before the root is replaced."),
			"every":          arguments.Text("Such as `24h`."),
			"keep":           arguments.Number("How many of each kind stay."),
		}),
		"cpu_shares": schema.NumberAttribute{
			Optional:            true,
			Computed:            true,
			MarkdownDescription: "The guest's weight against others while the CPUs are all busy.",
		},
		"disk_limits": tableKey("The limits of each disk. A running guest gets them at once.", attributes{
			"bandwidth": arguments.Text("Reads and writes together, such as `100MiB/s`."),
			"iops":      arguments.Number("Requests in a second."),
		}),
		"network_limits": tableKey("The limits of each NIC. A running guest gets them at once.", attributes{
			"inbound":  arguments.Text("What the guest receives, such as `12MiB/s`."),
			"outbound": arguments.Text("What it sends."),
		}),
		"cloud_init": tableKey("A NoCloud seed. Its first-boot steps run again only on a new root.", attributes{
			"user_data":        arguments.Text("The text itself. It is in the state, so keep secrets out of it."),
			"user_data_base64": arguments.Text("For user-data that is not text."),
			"network_config":   arguments.Text("The text itself."),
			"meta_data":        arguments.Text("The text itself."),
		}),
		"ignition": tableKey("An Ignition config. A change needs a new root.", attributes{
			"config": arguments.RequiredText("Ignition's JSON. It is in the state, so keep secrets out of it."),
			"flavor": arguments.Text("`flatcar` or `coreos`."),
		}),
		"networks": listKey("The NICs. `[]` is none, and leaving it out is the host's default.", attributes{
			"network":  arguments.Text("A libvirt network."),
			"bridge":   arguments.Text("A bridge of the host."),
			"user":     arguments.Flag("QEMU's own NAT."),
			"mac":      arguments.Text("By default one that no domain has."),
			"vlan":     arguments.Number("A VLAN tag."),
			"mtu":      arguments.Number("The largest packet."),
			"model":    arguments.Text("`virtio`, `e1000e`, `e1000` or `rtl8139`."),
			"isolated": arguments.Flag("It exchanges no frames with other isolated NICs on its bridge."),
		}),
		"cdroms": listKey("The CD drives.", attributes{
			"iso": arguments.Text("A name in the ISO catalogue. Without one, the drive is empty."),
		}),
		"shares": listKey("Folders of the host that the guest can mount.", attributes{
			"path":      arguments.RequiredText("The folder."),
			"tag":       arguments.RequiredText("The name by which the guest mounts it."),
			"driver":    arguments.Text("`virtiofs` or `9p`."),
			"read_only": arguments.Flag("Needs `9p`."),
		}),
		"disks": listKey("The data disks. One that leaves the list is detached, and its file is kept.", diskAttributes()),
	}
}

func diskAttributes() attributes {
	return attributes{
		"serial": arguments.RequiredText("Identifies the disk, in the guest too. Its `path`, `format`, `bus` and `target` " +
			"cannot change while it is attached."),
		"size":       arguments.Text("Makes it a managed disk, which Hostler creates."),
		"path":       arguments.Text("Makes it an external disk: a file or a block device on the host."),
		"format":     arguments.Text("`raw` or `qcow2`. An external disk needs it."),
		"target":     arguments.Text("Such as `vdc`."),
		"bus":        arguments.Text("`virtio`, `scsi` or `sata`."),
		"read_only":  arguments.Flag("The guest cannot write to it."),
		"cache":      arguments.Text("`none`, `writeback`, `writethrough`, `directsync` or `unsafe`."),
		"discard":    arguments.Flag("The guest can give freed blocks back."),
		"keep_owner": arguments.Flag("libvirt does not change the file's owner."),
		"expect": schema.SingleNestedAttribute{
			Optional:            true,
			MarkdownDescription: "What an external disk must be, or no guest gets it.",
			Attributes: attributes{
				"fs_type": arguments.Text("Such as `xfs`."),
				"fs_uuid": arguments.Text("Its filesystem's UUID."),
				"size":    arguments.Text("Such as `400GiB`."),
				"mount":   arguments.Text("The host's mount point that must hold it."),
			},
		},
	}
}

func textKey(description string) schema.Attribute {
	return schema.StringAttribute{Optional: true, Computed: true, MarkdownDescription: description}
}

func flagKey(description string) schema.Attribute {
	return schema.BoolAttribute{Optional: true, Computed: true, MarkdownDescription: description}
}

func tableKey(description string, keys attributes) schema.Attribute {
	return schema.SingleNestedAttribute{Optional: true, Computed: true, MarkdownDescription: description, Attributes: keys}
}

func listKey(description string, keys attributes) schema.Attribute {
	item := schema.NestedAttributeObject{Attributes: keys}
	return schema.ListNestedAttribute{Optional: true, Computed: true, MarkdownDescription: description, NestedObject: item}
}
