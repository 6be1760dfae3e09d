//! Each database has a key of its own for the digests of secret text, and keeps it.

use super::support::StateFolder;

fn digest_in(folder: &StateFolder) -> String {
    folder.open().digest_key().digest_of("hunter2")
}

#[test]
fn a_new_and_a_migrated_database_each_get_a_key_of_their_own_that_outlasts_a_restart() {
    for make in [StateFolder::empty, || StateFolder::golden(1)] {
        let (folder, other) = (make(), make());
        let digest = digest_in(&folder);
        assert_eq!(digest_in(&folder), digest);
        assert_ne!(digest_in(&other), digest);
    }
}

#[test]
fn a_key_that_was_removed_is_replaced_once() {
    let folder = StateFolder::empty();
    let old = digest_in(&folder);
    folder.execute("DELETE FROM digest_key");
    let new = digest_in(&folder);
    assert_ne!(new, old);
    assert_eq!(digest_in(&folder), new);
}

#[test]
fn a_new_key_that_cannot_be_stored_does_not_keep_the_agent_from_starting() {
    let folder = StateFolder::golden(2);
    folder.execute("DELETE FROM digest_key");
    folder.execute("CREATE TRIGGER broken BEFORE INSERT ON digest_key BEGIN SELECT raise(ABORT, 'broken'); END");
    assert_ne!(digest_in(&folder), digest_in(&folder));
}
