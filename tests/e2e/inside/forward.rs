//! `hostler forward`, through a bridge and through QEMU's NAT.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use hostler_tests::{Guest, Lab, Running, wait_until};

use super::feed;
use crate::remote::{endpoint, issue_certificates, settings};
use crate::support::{Host, column, scripted_plugin};

const WITH_ADDRESS: &str = "ready = { agent = true, address = true }";
/// Port 80 serves the marker and notes each connection, and port 7 echoes.
const SERVERS: &str = "nc -ll -p 80 -e sh -c 'echo >>/run/visits; exec httpd -i -h /etc' &\nnc -ll -p 7 -e cat &";
const GET: &str = "GET /marker HTTP/1.0\r\n\r\n";

/// Starts `hostler forward`, and gives the address on which it listens.
fn listen(host: &Host, line: &str) -> (Running, String) {
    let mut forward = host.agent.spawn(&line.split_whitespace().collect::<Vec<_>>());
    forward.wait_for_output("leads to port");
    let address = forward.output().split(' ').next().unwrap().to_owned();
    (forward, address)
}

fn connect(lab: &Lab, address: &str) -> TcpStream {
    lab.in_network(|| TcpStream::connect(address)).unwrap()
}

fn assert_echoes(stream: &mut TcpStream) {
    let mut echo = [0; 4];
    stream.write_all(b"ping").unwrap();
    stream.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"ping");
}

#[test]
fn a_remote_client_reaches_its_own_guest_and_nobody_else_whatever_the_guest_claims() {
    let lab = Lab::system();
    issue_certificates(&lab);
    let with_rules = |verbs: &str| {
        let rules = format!(
            "{{ name = 'ci', verbs = [{verbs}], workspaces = ['own'] }}, \
             {{ name = 'stranger', verbs = ['get', 'list', 'start'], workspaces = ['*'] }}"
        );
        settings(&lab, &rules) + &scripted_plugin(&lab, "{}")
    };
    let host = Host::new(lab.clone(), &with_rules("'forward', 'exec', 'cp', 'console'"));
    let spec = format!("{WITH_ADDRESS}\nnetworks = [{{ network = 'default' }}]");
    for name in ["own", "other"] {
        host.create(name, Guest::linux(name).on_boot(SERVERS), &spec);
    }
    let as_client = |who: &str| {
        let endpoint = endpoint(&host.agent);
        format!(
            "--endpoint {endpoint} --tls-ca pki/ca.pem --tls-cert pki/client-{who}.pem --tls-key pki/client-{who}.key"
        )
    };
    let ask = |who: &str, name: &str, port: u16| {
        let line = format!("forward {name} {port} --stdio {}", as_client(who));
        feed(&host, &line.split(' ').collect::<Vec<_>>(), GET)
    };
    let visits = |name| host.guest_sh(name, "cat /run/visits 2>/dev/null | wc -l");

    ask("ci", "own", 80).ok().says("200 OK").says("own");
    ask("ci", "other", 80).exits(3).says("on `other`");
    let others = [
        "exec own -- true",
        "cp own:/etc/marker .",
        "console own",
        "ssh-config own",
    ];
    let assert_is_kept_out = |who: &str, why: &str, lines: &[&str]| {
        ask(who, "own", 80).exits(3).says(why);
        for line in lines {
            let outcome = host.run(&format!("{} {line}", as_client(who))).says(why);
            assert_ne!(outcome.code, 0, "{line}");
        }
    };
    assert_is_kept_out("stranger", "may not use", &others);
    let nothing = host.run(&format!("ssh-config {}", as_client("stranger")));
    assert_eq!(nothing.ok().stdout, "");

    let (_forward, address) = listen(&host, &format!("forward own 0:7 {}", as_client("ci")));
    let mut open = connect(&host, &address);
    assert_echoes(&mut open);

    // The guest claims its neighbour's address and the host's, and no longer has its own.
    let hosts_server = host.in_network(|| TcpListener::bind("0.0.0.0:80")).unwrap();
    hosts_server.set_nonblocking(true).unwrap();
    let address_of = |name| {
        host.get(name)["interfaces"][0]["addresses"][0]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (own_address, neighbours_address) = (address_of("own"), address_of("other"));
    let claim = |address: &str| {
        let script = format!("ip -4 address flush dev eth0; ip address add {address}/24 dev eth0");
        host.guest_sh("own", &script);
        assert_eq!(address_of("own"), address);
    };
    for stolen in [&*neighbours_address, "192.168.122.1"] {
        claim(stolen);
        host.guest_sh("own", &format!("arping -U -c 1 -I eth0 {stolen} || true"));
        ask("ci", "own", 80).exits(4).says("cannot connect to port 80");
        host.sh("ip neighbour flush dev virbr0").ok();
    }
    // With no lease to tell, the neighbour's answer does. The guest lists the address, and keeps quiet when asked for it.
    host.guest_sh("other", "ip address add 192.168.122.251/24 dev eth0");
    host.guest_sh("own", "echo 8 >/proc/sys/net/ipv4/conf/eth0/arp_ignore");
    claim("192.168.122.251");
    ask("ci", "own", 80).exits(4).says("cannot connect to port 80");
    host.guest_sh("own", "echo 0 >/proc/sys/net/ipv4/conf/eth0/arp_ignore");
    assert_eq!(visits("other"), "0");
    assert_eq!(hosts_server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // A machine that is no guest has the MAC address which a spec gives to a silent guest.
    let machine = "ip link add outside type veth peer name inside; ip link set outside master virbr0 up
        ip netns add machine; ip link set inside address 52:54:00:00:00:77 netns machine up
        ip -n machine address add 192.168.122.252/24 dev inside
        ip netns exec machine bash -c 'echo >/dev/udp/192.168.122.1/9'";
    host.sh(machine).ok();
    wait_until("the host knows the machine", || {
        host.sh("ip neighbour").stdout.contains("52:54:00:00:00:77")
    });
    let nic = "networks = [{ network = 'default', mac = '52:54:00:00:00:77' }]";
    host.create("twin", Guest::Deaf, &format!("{nic}\nboot = {{ order = ['disk'] }}"));
    host.run("forward twin 80 --stdio")
        .exits(4)
        .says("knows no IPv4 address");

    // An address that the guest has given itself counts once it has answered for it.
    claim("192.168.122.250");
    ask("ci", "own", 80).ok().says("200 OK");
    claim(&own_address);
    assert_echoes(&mut open);

    host.agent.configure(&with_rules("'get'"));
    host.run("policy reload").ok();
    assert_eq!(open.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    host.agent.configure(&with_rules("'*'"));
    host.run("policy reload").ok();
    host.run("label own scripted.admit=refuse").ok();
    assert_is_kept_out("ci", "refused by policy `scripted`", &others[..3]);
    assert_eq!(visits("own"), "2");

    let history = host.run("history own --json").ok().json();
    assert_eq!(
        column(&history["operations"], "verb"),
        [
            "console", "cp", "exec", "forward", "label", "forward", "forward", "start"
        ]
    );
    assert_eq!(history["operations"][0]["caller"], "tls:ci");
}

#[test]
fn a_guest_behind_the_nat_of_qemu_is_reached_and_no_port_to_it_stays_open() {
    let mut host = Host::new(Lab::isolated_session(), "");
    let slow_servers = format!("(until [ -e /run/go ]; do sleep 0.1; done\n{SERVERS}\n) &");
    let spec = "ready = { agent = true }\nnetworks = [{ user = true }]";
    host.create("dev", Guest::linux("one").on_boot(&slow_servers), spec);
    let ports = |host: &Host| {
        let table = host.virsh(&["qemu-monitor-command", "dev", "--hmp", "info usernet"]);
        let rows = table.stdout.lines().filter(|row| row.contains("HOST_FORWARD"));
        rows.map(|row| row.split_whitespace().nth(2).unwrap().to_owned())
            .collect::<Vec<_>>()
    };

    let mut waiting = host.agent.spawn(&["forward", "dev", "80", "--stdio", "--wait", "5m"]);
    waiting.wait_for_output("waiting up to 5m");
    host.guest_sh("dev", "touch /run/go");
    waiting.wait().ok();
    host.run("forward dev 81 --stdio").exits(4).says("nothing listens");
    // This server speaks first, and hangs up at once.
    assert_eq!(host.run("forward dev 22 --stdio").ok().text(), "one");

    let (_forward, address) = listen(&host, "forward dev 0:7");
    let mut streams: Vec<_> = (0..5).map(|_| connect(&host, &address)).collect();
    streams.iter_mut().for_each(assert_echoes);
    assert!(ports(&host).is_empty());

    // The answer goes on after the question has ended.
    let (mut stream, mut echo) = (&streams[0], Vec::new());
    let bytes: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    std::thread::scope(|scope| {
        let (mut stream_to_write, bytes) = (stream, &bytes);
        scope.spawn(move || {
            stream_to_write.write_all(bytes).unwrap();
            stream_to_write.shutdown(Shutdown::Write).unwrap();
        });
        stream.read_to_end(&mut echo).unwrap();
    });
    assert!(echo == bytes, "{} of {} bytes came back", echo.len(), bytes.len());

    // A killed agent has left one port open. The other is somebody else's.
    host.agent.kill();
    for address in ["127.72.83.84", "127.0.0.1"] {
        let open = format!("hostfwd_add hostnet0 tcp:{address}:0-:22");
        host.virsh(&["qemu-monitor-command", "dev", "--hmp", &open]).ok();
    }
    assert_eq!(ports(&host).len(), 2);
    host.agent.launch();
    wait_until("the agent has closed its port", || ports(&host) == ["127.0.0.1"]);
    assert_echoes(&mut connect(&host, &address));

    host.create("offline", Guest::Deaf, "");
    host.run("forward offline 22 --stdio --wait 5m").exits(3).says("no NIC");
    host.run("forward deb 22").exits(5);
}

#[test]
fn a_port_that_was_left_open_is_closed_although_the_domain_has_another_name_by_then() {
    let mut host = Host::new(Lab::isolated_session(), "");
    host.create_stopped("dev", "networks = [{ user = true }]");
    host.agent.kill();
    host.virsh(&["domrename dev other; start other"]).ok();
    let monitor = |host: &Host, line: &str| {
        host.virsh(&["qemu-monitor-command", "other", "--hmp", line])
            .ok()
            .text()
    };
    monitor(&host, "hostfwd_add hostnet0 tcp:127.72.83.84:0-:22");
    assert!(monitor(&host, "info usernet").contains("HOST_FORWARD"));

    host.agent.launch();
    wait_until("the agent has closed its port", || {
        !monitor(&host, "info usernet").contains("HOST_FORWARD")
    });
}
