//! An `admit` plugin that does what the workspace label `unruly` says, and allows the operation if it gets away with it.

use std::hint::black_box;

use hostler_sdk::admit::Answer;
use hostler_sdk::{NoSettings, Snapshot, log};
use wasip2::cli::{environment, stdin, stdout};
use wasip2::clocks::{monotonic_clock, wall_clock};
use wasip2::filesystem::preopens;
use wasip2::filesystem::types::{DescriptorFlags, OpenFlags, PathFlags};
use wasip2::http::types::{Fields, OutgoingRequest};
use wasip2::random::random;
use wasip2::sockets::network::IpAddressFamily;
use wasip2::sockets::{tcp_create_socket, udp_create_socket};

hostler_sdk::plugin! { settings: NoSettings, admit: admit }

fn admit(_: &NoSettings, facts: &Snapshot) -> Answer {
    match facts
        .workspace()
        .and_then(|workspace| workspace.label("unruly"))
        .unwrap_or_default()
        .as_str()
    {
        "loop" => forever(|| ()),
        "recurse" => recurse(),
        "eat-memory" => forever(|| Vec::<u8>::with_capacity(8 << 20).leak()),
        "flood-log" => forever(|| log("again")),
        "flood-warnings" => forever(|| hostler_sdk::warn!("again")),
        "give-up" => hostler_sdk::fail("it cannot\ndecide"),
        "flood-stdout" => {
            let output = stdout::get_stdout();
            forever(|| output.blocking_write_and_flush(&[b'x'; 4096]))
        }
        "flood-getters" => forever(|| facts.request()),
        "hoard-handles" => forever(|| std::mem::forget(facts.workspace())),
        "flood-random" => forever(|| random::get_random_bytes(4 << 10)),
        "huge-answer" => return Answer::Allow("x".repeat(32 << 20)),
        "sleep" => monotonic_clock::subscribe_duration(3_600_000_000_000).block(),
        "read-stdin" => drop(stdin::get_stdin().blocking_read(1).expect("standard input is closed")),
        "open-file" => {
            let (folder, _) = preopens::get_directories().pop().expect("no folder is open");
            folder
                .open_at(PathFlags::empty(), ".", OpenFlags::empty(), DescriptorFlags::READ)
                .expect("cannot open");
        }
        "open-tcp" => drop(tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).expect("no TCP socket")),
        "open-udp" => drop(udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4).expect("no UDP socket")),
        "use-http" => drop(OutgoingRequest::new(Fields::new()).body().map(|body| body.write())),
        "chatter" => (1..=100).for_each(|line| log!("line {line} {}", "é".repeat(400))),
        "look-around" => look_around(),
        _ => {}
    }
    Answer::Allow("it got away with it".into())
}

fn forever<T>(mut work: impl FnMut() -> T) -> ! {
    loop {
        black_box(work());
    }
}

/// Keeps nothing in linear memory, so that the host's stack is the one that fills.
#[inline(never)]
fn recurse() {
    if monotonic_clock::resolution() > 0 {
        recurse();
        log("returned");
    }
}

/// Prints all that WASI tells it about the world.
fn look_around() {
    let seen = format!(
        "time {}\nuptime {}\nvariables {}\narguments {}\nrandom {}\n",
        wall_clock::now().seconds,
        monotonic_clock::now(),
        environment::get_environment().len(),
        environment::get_arguments().len(),
        random::get_random_u64(),
    );
    stdout::get_stdout()
        .blocking_write_and_flush(seen.as_bytes())
        .expect("standard output is open");
}
