//! Each test gives a whole domain before and after a spec, so it also shows that nothing else changes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Setting;
use crate::domain::element::Element;
use crate::domain::parse::Definition;
use crate::spec::read;

fn domain(content: &str) -> Definition {
    Definition::parse(&format!("<domain>{content}</domain>")).unwrap()
}

fn devices(content: &str) -> String {
    format!("<devices>{content}</devices>")
}

/// The XML in a form that does not depend on the order of unlike elements, which means nothing to libvirt.
fn canonical(definition: &Definition) -> String {
    fn sort(element: &mut Element) {
        let names: Vec<String> = element.elements().map(|child| child.name().to_owned()).collect();
        let mut by_name: BTreeMap<String, Vec<Element>> = BTreeMap::new();
        for name in names {
            let children = element.take(&name);
            by_name.entry(name).or_default().extend(children);
        }
        for mut child in by_name.into_values().flatten() {
            sort(&mut child);
            let is_empty_section = ["os", "memoryBacking"].contains(&child.name()) && child.elements().count() == 0;
            if !is_empty_section {
                element.push(child);
            }
        }
    }
    let mut tree = definition.tree().clone();
    sort(&mut tree);
    tree.to_string()
}

/// Also checks that the summaries tell the truth, that a repeat changes nothing, and that the undo is whole.
#[track_caller]
fn assert_applies(spec: Value, before: &str, after: &str) {
    let spec = &read::from_value(spec).unwrap();
    let before = domain(before);
    let mut edited = before.clone();
    let mut all_edits = Vec::new();
    for setting in Setting::ALL {
        let edits = setting.edits(spec, &edited).unwrap();
        edited = edited.edited(&edits).unwrap();
        if !edits.is_empty() {
            assert_eq!(
                setting.summary_after(&edits).unwrap(),
                edited.settings().unwrap()[setting]
            );
        }
        all_edits.extend(edits);
    }
    assert_eq!(canonical(&edited), canonical(&domain(after)));
    for setting in Setting::ALL {
        let again = edited.edited(&setting.edits(spec, &edited).unwrap()).unwrap();
        assert_eq!(canonical(&again), canonical(&edited), "{setting} again");
    }
    assert_eq!(canonical(&edited.edited(&all_edits).unwrap()), canonical(&edited));
    let undone = edited.edited(&before.inverse(&all_edits).unwrap()).unwrap();
    assert_eq!(canonical(&undone), canonical(&before));
}

#[test]
fn the_topology_follows_the_cpus_and_keeps_its_sockets_and_threads_where_they_divide() {
    let with = |count: u32, [sockets, cores, threads]: [u32; 3]| {
        format!(
            "<vcpu cpuset='1-3'>{count}</vcpu>\
             <cpu><topology sockets='{sockets}' dies='1' cores='{cores}' threads='{threads}'/></cpu>"
        )
    };
    for (count, topology) in [(16, [2, 4, 2]), (6, [1, 3, 2]), (3, [1, 3, 1]), (1, [1, 1, 1])] {
        assert_applies(json!({"cpus": count}), &with(8, [2, 2, 2]), &with(count, topology));
    }
}

#[test]
fn fewer_cpus_leave_no_cell_pin_or_group_with_a_vcpu_that_is_gone() {
    assert_applies(
        json!({"cpus": 2}),
        "<vcpu>4</vcpu><cputune><shares>9</shares><vcpupin vcpu='1' cpuset='5'/><vcpupin vcpu='3' cpuset='7'/>\
         <vcpusched vcpus='2' scheduler='batch'/><cachetune vcpus='0-3'><monitor vcpus='3'/></cachetune></cputune>\
         <cpu><numa><cell cpus='0-1' memory='1'/><cell memory='2'/><cell cpus='2-3' memory='3'/></numa></cpu>",
        "<vcpu>2</vcpu><cputune><shares>9</shares><vcpupin vcpu='1' cpuset='5'/><cachetune vcpus='0-1'/></cputune>\
         <cpu><numa><cell cpus='0' memory='1'/><cell memory='2'/><cell cpus='1' memory='3'/></numa></cpu>",
    );
}

#[test]
fn room_to_hot_plug_vcpus_stays_and_their_single_states_follow() {
    let with = |vcpu: &str, states: &[&str]| {
        let state = |(id, enabled)| format!("<vcpu id='{id}' enabled='{enabled}' hotpluggable='yes'/>");
        let states: String = states.iter().enumerate().map(state).collect();
        format!("{vcpu}<vcpus>{states}</vcpus>")
    };
    let before = with("<vcpu current='2'>4</vcpu>", &["yes", "no", "no", "yes"]);
    let more = with("<vcpu current='3'>4</vcpu>", &["yes", "yes", "no", "yes"]);
    let fewer = with("<vcpu current='1'>4</vcpu>", &["yes", "no", "no", "no"]);
    assert_applies(json!({"cpus": 3}), &before, &more);
    assert_applies(json!({"cpus": 1}), &before, &fewer);
    assert_applies(json!({"cpus": 5}), &before, &with("<vcpu>5</vcpu>", &["yes"; 5]));
}

#[test]
fn memory_is_shared_among_the_cells_as_before_and_modules_keep_their_size() {
    let with = |total: u64, [first, second]: [u64; 2]| {
        let [total, first, second] = [total, first, second].map(|mib| mib * 1024);
        format!(
            "<maxMemory slots='4' unit='KiB'>8388608</maxMemory><memory dumpCore='off' unit='KiB'>{total}</memory>\
             <currentMemory unit='KiB'>{total}</currentMemory><cpu><numa>\
             <cell memory='{first}' unit='KiB' memAccess='shared'/><cell memory='{second}' unit='KiB'/></numa></cpu>\
             <devices><memory model='dimm'><target><size unit='KiB'>131072</size></target></memory></devices>"
        )
    };
    assert_applies(
        json!({"memory": "1129MiB"}),
        &with(528, [100, 300]),
        &with(1129, [250, 751]),
    );
}

#[test]
fn a_new_cpu_mode_keeps_all_that_libvirt_allows_beside_it() {
    let kept = "<topology sockets='1' cores='2' threads='1'/><feature policy='disable' name='hle'/>\
                <numa><cell cpus='0-1'/></numa>";
    let passthrough =
        format!("<cpu mode='host-passthrough' check='none' migratable='on'><cache mode='passthrough'/>{kept}</cpu>");
    let custom =
        format!("<cpu mode='custom' match='exact' check='none'><model>EPYC</model><vendor>AMD</vendor>{kept}</cpu>");
    let maximum = format!("<cpu mode='maximum' check='none' migratable='on'><cache mode='passthrough'/>{kept}</cpu>");
    let host_model = format!("<cpu mode='host-model' check='none'>{kept}</cpu>");
    let baseline = format!("<cpu mode='custom' check='none'><model fallback='forbid'>qemu64</model>{kept}</cpu>");
    assert_applies(json!({"cpu_mode": "maximum"}), &passthrough, &maximum);
    for before in [&passthrough, &custom] {
        assert_applies(json!({"cpu_mode": "host-model"}), before, &host_model);
        assert_applies(json!({"cpu_mode": "baseline"}), before, &baseline);
    }
}

#[test]
fn settings_that_share_an_element_add_up() {
    assert_applies(
        json!({"cpus": 2, "memory": "32MiB", "cpu_mode": "maximum"}),
        "<vcpu>1</vcpu><memory unit='KiB'>16384</memory><currentMemory unit='KiB'>16384</currentMemory>\
         <cpu><numa><cell cpus='0' memory='16384' unit='KiB'/></numa></cpu>",
        "<vcpu>2</vcpu><memory unit='KiB'>32768</memory><currentMemory unit='KiB'>32768</currentMemory>\
         <cpu mode='maximum'><numa><cell cpus='0-1' memory='32768' unit='KiB'/></numa></cpu>",
    );
}

fn vnc_on(address: &str) -> String {
    devices(&format!(
        "<graphics type='vnc' port='5901' autoport='no' listen='{address}' keymap='de' passwd='a&amp;b'>\
         <listen type='address' address='{address}'/></graphics>"
    ))
}

#[test]
fn a_display_that_moves_keeps_its_password_port_and_keymap() {
    for spec in [
        json!({"graphics_listen": "::1"}),
        json!({"graphics": "vnc", "graphics_listen": "::1"}),
    ] {
        assert_applies(spec, &vnc_on("127.0.0.1"), &vnc_on("::1"));
    }
    let as_spice = vnc_on("::1").replace("'vnc'", "'spice'");
    assert_applies(json!({"graphics": "spice"}), &vnc_on("::1"), &as_spice);
}

#[test]
fn an_omitted_address_is_the_default_only_for_a_workspace_that_hostler_made() {
    assert_applies(json!({"graphics": "vnc"}), &vnc_on("::1"), &vnc_on("::1"));
    let spec = read::from_value(json!({"graphics": "vnc"})).unwrap();
    let edits = Setting::Graphics.edits(&spec.with_defaults(true, None), &domain(&vnc_on("::1")));
    assert_eq!(
        Setting::Graphics.summary_after(&edits.unwrap()).unwrap(),
        "vnc 127.0.0.1"
    );
}

#[test]
fn what_works_only_through_spice_goes_with_it() {
    let others = "<channel type='unix'/><redirdev bus='usb' type='tcp'/><sound model='ich9'><audio id='1'/></sound>";
    let before = devices(&format!(
        "<graphics type='spice'><listen type='none'/><gl enable='yes'/></graphics><audio id='1' type='spice'/>\
         <channel type='spicevmc'/><channel type='spiceport'/><redirdev bus='usb' type='spicevmc'/>\
         <smartcard mode='passthrough' type='spicevmc'/><serial type='spiceport'><source channel='a'/></serial>\
         <video><model type='virtio'><acceleration accel3d='yes'/></model></video>{others}"
    ));
    let after = |display: &str| {
        devices(&format!(
            "{display}<audio id='1' type='none'/><serial type='null'/>\
             <video><model type='virtio'><acceleration accel3d='no'/></model></video>{others}"
        ))
    };
    let vnc = "<graphics type='vnc'><listen type='none'/></graphics>";
    assert_applies(json!({"graphics": "vnc"}), &before, &after(vnc));
    assert_applies(json!({"graphics": "none"}), &before, &after(""));
    assert_applies(json!({"graphics": "spice"}), &before, &before);
}

#[test]
fn what_libvirt_fills_in_at_a_start_is_no_pending_change() {
    let persistent = domain(&format!(
        "<cpu mode='host-model'/>{}",
        devices("<graphics type='vnc'><listen type='address'/></graphics>")
    ));
    let live = domain(&format!(
        "<cpu mode='custom'><model>EPYC</model></cpu>{}",
        vnc_on("127.0.0.1")
    ));
    let persistent = persistent.settings().unwrap();
    assert_eq!(live.live_settings(&persistent).unwrap(), persistent);
}

#[test]
fn a_tpm_that_is_there_stays_as_it_is() {
    let old = devices("<tpm model='tpm-tis'><backend type='emulator' version='1.2'/></tpm>");
    assert_applies(json!({"tpm": true}), &old, &old);
}

/// Two disks, a CD drive and a NIC, each with its boot order or with 0 for none.
fn booting(orders: [u32; 4]) -> String {
    let [vda, vdb, cd, nic] = orders.map(|order| match order {
        0 => String::new(),
        order => format!("<boot order='{order}'/>"),
    });
    devices(&format!(
        "<disk device='disk'><target dev='vda'/>{vda}</disk><disk device='disk'><target dev='vdb'/>{vdb}</disk>\
         <disk device='cdrom'><target dev='sda'/>{cd}</disk><interface type='user'>{nic}</interface>"
    ))
}

#[test]
fn an_order_is_given_by_device_where_the_domain_does_so_and_the_root_stays_the_root() {
    for (order, before, after) in [
        (json!(["cdrom", "disk"]), [0, 1, 0, 0], [0, 2, 1, 0]),
        (json!(["network", "disk"]), [3, 2, 1, 0], [3, 2, 0, 1]),
        (json!(["disk", "cdrom"]), [0, 5, 9, 0], [0, 5, 9, 0]),
        (json!(["network"]), [1, 0, 0, 0], [0, 0, 0, 1]),
        (json!(["network"]), [0, 1, 0, 0], [0, 2, 0, 1]),
    ] {
        assert_applies(json!({"boot": {"order": order}}), &booting(before), &booting(after));
    }
    let settings = domain(&booting([3, 2, 1, 4])).settings().unwrap();
    assert_eq!(settings[&Setting::Boot], "cdrom disk network");
}

#[test]
fn an_order_that_names_a_drive_yet_to_come_goes_under_os() {
    assert_applies(
        json!({"boot": {"order": ["cdrom", "disk"]}}),
        "<os><bootmenu enable='yes'/></os><devices><disk><target dev='vda'/><boot order='1'/></disk></devices>",
        "<os><bootmenu enable='yes'/><boot dev='cdrom'/><boot dev='hd'/></os>\
         <devices><disk><target dev='vda'/></disk></devices>",
    );
}

const MAC: &str = "52:54:00:00:00:01";

fn nic(kind: &str, content: &str) -> String {
    format!(
        "<interface type='{kind}'><mac address='{MAC}'/><model type='e1000'/><boot order='1'/><link state='down'/>\
         <address type='pci' slot='0x09'/>{content}</interface>"
    )
}

#[test]
fn a_nic_keeps_all_that_its_new_options_allow() {
    let filter = "<filterref filter='clean-traffic'/>";
    let before = devices(&nic("network", &format!("<source network='a' portgroup='g'/>{filter}")));
    let with_mtu = format!("<source network='a' portgroup='g'/>{filter}<mtu size='1400'/>");
    for (wanted, after) in [
        (json!({"network": "a", "mtu": 1400}), nic("network", &with_mtu)),
        (
            json!({"bridge": "br0", "mac": MAC}),
            nic("bridge", &format!("<source bridge='br0'/>{filter}")),
        ),
        (json!({"user": true}), nic("user", "")),
    ] {
        assert_applies(json!({"networks": [wanted]}), &before, &devices(&after));
    }
}

#[test]
fn a_nic_is_known_by_its_mac_wherever_it_is_in_the_list() {
    let new = "<interface type='user'><mac address='52:54:00:00:00:02'/><model type='virtio'/></interface>";
    assert_applies(
        json!({"networks": [{"user": true, "mac": "52:54:00:00:00:02"}, {"user": true, "mac": MAC}]}),
        &devices(&nic("user", "")),
        &devices(&format!("{new}{}", nic("user", ""))),
    );
}

#[test]
fn a_share_keeps_its_options_until_its_driver_changes() {
    let share = |attributes: &str, content: &str| {
        devices(&format!(
            "<filesystem type='mount' {attributes}><source dir='/a'/><target dir='src'/>\
             <address type='pci' slot='0x09'/>{content}</filesystem>"
        ))
    };
    let huge_pages = "<memoryBacking><hugepages/></memoryBacking>";
    let before = share("accessmode='squash' multidevs='remap'", "") + huge_pages;
    assert_applies(
        json!({"shares": [{"path": "/b", "tag": "src"}]}),
        &before,
        &before.replace("'/a'", "'/b'"),
    );
    assert_applies(
        json!({"shares": [{"path": "/a", "tag": "src", "driver": "virtiofs"}]}),
        &before,
        &(share("accessmode='passthrough'", "<driver type='virtiofs'/>")
            + "<memoryBacking><hugepages/><access mode='shared'/></memoryBacking>"),
    );
}

#[test]
fn a_disk_limit_replaces_the_limits_and_bursts_of_its_kind_and_no_others() {
    let with = |limits: &str| {
        devices(&format!(
            "<disk device='disk'><target dev='vda'/>{limits}</disk><disk device='cdrom'><target dev='sda'/></disk>"
        ))
    };
    let iops =
        "<total_iops_sec>9</total_iops_sec><total_iops_sec_max>20</total_iops_sec_max><group_name>a</group_name>";
    let bytes = "<read_bytes_sec>5</read_bytes_sec><read_bytes_sec_max>7</read_bytes_sec_max>";
    let before = with(&format!("<iotune>{bytes}{iops}</iotune>"));
    let after = with(&format!(
        "<iotune><total_bytes_sec>1024</total_bytes_sec>{iops}</iotune>"
    ));
    assert_applies(json!({"disk_limits": {"bandwidth": "1KiB/s"}}), &before, &after);
    assert_applies(json!({"disk_limits": {"iops": 9}}), &before, &before);
    assert_applies(json!({"disk_limits": {"bandwidth": 0, "iops": 0}}), &before, &with(""));
}

#[test]
fn a_network_limit_leaves_the_other_direction_and_cpu_shares_leave_the_pins() {
    let with = |shares: u32, inbound: &str| {
        let limits = format!("<bandwidth>{inbound}<outbound average='5' peak='6'/></bandwidth>");
        let nic = devices(&format!("<interface type='network'>{limits}</interface>"));
        format!("<cputune><shares>{shares}</shares><vcpupin vcpu='0' cpuset='5'/></cputune>{nic}")
    };
    let before = with(9, "<inbound average='1' peak='2'/>");
    let spec = json!({"cpu_shares": 50, "network_limits": {"inbound": "1MiB/s"}});
    assert_applies(spec, &before, &with(50, "<inbound average='1024'/>"));
    assert_applies(json!({"network_limits": {"inbound": 0}}), &before, &with(9, ""));
}

#[test]
fn the_isolation_that_a_network_gives_to_a_running_guests_nic_is_no_difference() {
    let with = |port: &str| {
        domain(&devices(&format!(
            "<interface type='network'><source network='n'/>{port}</interface>"
        )))
    };
    let (yes, no) = ("<port isolated='yes'/>", "<port isolated='no'/>");
    for (persistent, live, is_same) in [("", yes, true), (no, "", true), (no, yes, false), (yes, "", false)] {
        let settings = with(persistent).settings().unwrap();
        let of_guest = with(live).live_settings(&settings).unwrap();
        assert_eq!(of_guest == settings, is_same, "{persistent} {live}");
    }
}
