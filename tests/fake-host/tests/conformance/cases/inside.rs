//! What a caller finds in a guest.

use std::num::NonZeroU16;

use hostler_core::session::GuestCommand;
use hostler_core::spec::GuestOs;
use hostlerd::host::inside::{ConnectError, Finished, GuestError, NewGuestFile};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::scene::{Scene, eventually, parsed, uuid_of};
use crate::stage::{GuestAct, System};

const VM: &str = "vm";
const ECHO: NonZeroU16 = NonZeroU16::new(7).unwrap();
const CLOSED: NonZeroU16 = NonZeroU16::new(9).unwrap();

pub async fn a_caller_reaches_the_ports_programs_and_files_of_a_guest(scene: &Scene) {
    let nic = "<interface type='user'><mac address='52:54:00:12:34:56'/><model type='virtio'/></interface>";
    scene.define(VM, System::Linux, nic).await;
    scene.boot(VM).await;
    eventually("the guest agent answers", async || scene.host.agent_answers(VM).await).await;
    scene.stage.in_guest(VM, GuestAct::ExpectCallers);

    its_ports_answer_or_refuse(scene).await;
    it_runs_programs(scene).await;
    a_file_is_there_once_it_is_finished(scene).await;

    scene.define("offline", System::BootSector, "").await;
    scene.boot("offline").await;
    let connected = scene.host.connect("offline", &scene.live("offline").await, ECHO).await;
    assert!(matches!(connected, Err(ConnectError::NoRoute)));
}

async fn its_ports_answer_or_refuse(scene: &Scene) {
    let live = scene.live(VM).await;
    eventually("the guest listens", async || {
        scene.host.connect(VM, &live, ECHO).await.is_ok()
    })
    .await;
    let mut connection = scene.host.connect(VM, &live, ECHO).await.unwrap();
    connection.write_all(b"ping").await.unwrap();
    connection.shutdown().await.unwrap();
    let mut echo = String::new();
    connection.read_to_string(&mut echo).await.unwrap();
    assert_eq!(echo, "ping");

    let refused = scene.host.connect(VM, &live, CLOSED).await;
    assert!(matches!(refused, Err(ConnectError::Refused)));
    scene.host.close_forgotten_ports(&[uuid_of(VM)]).await.unwrap();
}

async fn it_runs_programs(scene: &Scene) {
    let run = async |line: &str, input: &str| {
        let words = line.split(' ').map(str::to_owned).collect();
        let command = GuestCommand::new(words, input.into()).unwrap();
        scene.host.run_in_guest(VM, GuestOs::Linux, command).await.unwrap()
    };
    assert_eq!(run("true", "").await, Finished::default());
    assert_eq!(run("false", "").await.code, 1);
    assert_eq!(run("absent", "").await.code, 127);
    assert_eq!(run("cat", "input").await.stdout.bytes, b"input");
    assert_eq!(run("echo a $b", "").await.stdout.bytes, b"a $b\n");
}

async fn a_file_is_there_once_it_is_finished(scene: &Scene) {
    let create = async |path: &str| {
        let file = NewGuestFile {
            path: parsed(path),
            name: parsed("notes"),
            mode: 0o640,
        };
        scene.host.create_guest_file(VM, &file).await
    };
    let open = async |path: &str| scene.host.open_guest_file(VM, path).await;
    assert!(matches!(create("/absent/notes").await, Err(GuestError::Missing)));
    assert!(matches!(open("/tmp").await, Err(GuestError::NotAFile)));

    let mut writer = create("/tmp").await.unwrap();
    writer.write(b"text").await.unwrap();
    assert!(matches!(open("/tmp/notes").await, Err(GuestError::Missing)));
    assert_eq!(writer.finish().await.unwrap(), "/tmp/notes");

    let mut file = open("/tmp/notes").await.unwrap();
    assert_eq!((file.mode, file.size), (0o640, 4));
    assert_eq!(file.content.read().await.unwrap().unwrap(), b"text");
    assert_eq!(file.content.read().await.unwrap(), None);
}
