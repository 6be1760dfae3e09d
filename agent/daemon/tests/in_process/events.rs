//! No change of a workspace's state goes unreported, and a reader can go on from where it was.

use std::time::Duration;

use hostler_core::request::Disposal;
use hostlerd::operations::{Event, EventKind, Subscription};
use serde_json::json;

use crate::requests::*;
use crate::rig::{HEALTHY, Rig};

/// The events that come before the host falls quiet.
async fn read(subscription: &mut Subscription) -> Vec<Event> {
    let mut events = Vec::new();
    while let Ok(event) = tokio::time::timeout(Duration::from_secs(60), subscription.next()).await {
        events.push(event.unwrap());
    }
    events
}

async fn states(subscription: &mut Subscription) -> Vec<String> {
    let mut events = read(subscription).await;
    events.retain(|event| event.kind == EventKind::State);
    let in_words = |event: Event| format!("{} {}", event.workspace.unwrap(), event.message);
    events.into_iter().map(in_words).collect()
}

#[tokio::test(start_paused = true)]
async fn a_change_while_nobody_watches_does_not_swallow_the_next_one() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    let mut first = rig.agent().events().subscribe(None);
    rig.host.virsh().destroy("dev");
    assert_eq!(states(&mut first).await, ["dev off"]);
    drop(first);

    rig.must(start("dev")).await;
    let mut second = rig.agent().events().subscribe(None);
    rig.host.virsh().destroy("dev");
    assert_eq!(states(&mut second).await, ["dev off"]);
}

#[tokio::test(start_paused = true)]
async fn each_state_is_reported_once_from_creation_to_deletion_however_short_it_is() {
    let rig = Rig::new().await;
    let mut reader = rig.agent().events().subscribe(None);
    rig.create("dev", HEALTHY, json!({})).await;
    assert_eq!(states(&mut reader).await, ["dev off", "dev running"]);

    rig.host.virsh().suspend("dev");
    rig.host.virsh().resume("dev");
    rig.host.virsh().destroy("dev");
    assert_eq!(states(&mut reader).await, ["dev paused", "dev running", "dev off"]);

    rig.must(delete("dev", Disposal::Delete)).await;
    assert_eq!(states(&mut reader).await, ["dev absent"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_while_libvirtd_is_away_is_reported_when_it_returns() {
    let mut rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({})).await;
    rig.create("steady", HEALTHY, json!({})).await;
    rig.restart().await;
    let mut reader = rig.agent().events().subscribe(None);
    assert_eq!(states(&mut reader).await, [""; 0]);

    rig.host.libvirtd().stop();
    rig.host.guest("dev").power_off();
    rig.host.libvirtd().start();
    assert_eq!(states(&mut reader).await, ["dev off"]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_goes_on_after_any_event_and_is_told_of_a_restart() {
    let mut rig = Rig::new().await;
    let mut reader = rig.agent().events().subscribe(None);
    rig.create_stopped("dev").await;
    let numbers = |events: Vec<Event>| Vec::from_iter(events.iter().map(|event| event.sequence));
    let all = numbers(read(&mut reader).await);
    assert!(all.len() > 2 && all.windows(2).all(|pair| pair[1] == pair[0] + 1));
    for (index, &sequence) in all.iter().enumerate() {
        let mut resumed = rig.agent().events().subscribe(Some(sequence));
        assert_eq!(numbers(read(&mut resumed).await), all[index + 1..]);
    }

    rig.restart().await;
    rig.must(label("dev", "after", "restart")).await;
    let last = *all.last().unwrap();
    let events = read(&mut rig.agent().events().subscribe(Some(last))).await;
    assert_eq!(events[0].kind, EventKind::Lost);
    assert!(events[0].sequence > last);
    assert_eq!(events[1].message, "label running");
}
