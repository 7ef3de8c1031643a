use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;

use super::audit::{Entry, Event, Filter, Pages};
use super::chain::{self, ChainError, Whole};
use super::*;

fn scratch() -> (tempfile::TempDir, PathBuf, Store) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let store = Store::open(&path).unwrap();
    (folder, path, store)
}

fn key() -> PrivateKey {
    Ed25519Keypair::from_seed(&[1; 32]).into()
}

async fn verify(store: &Store) -> Result<Whole, ChainError> {
    chain::verify(store, key().public_key(), None).await
}

fn by(caller: &str) -> Entry {
    Entry { caller: Some(caller.to_owned()), command: Some("uptime".to_owned()), ..Entry::default() }
}

async fn fill(store: &Store, records: usize) {
    let write = |n| store.write(move |store| store.record(Event::Allowed, by(if n % 3 == 0 { "a" } else { "b" })));
    for written in futures_util::future::join_all((0..records).map(write)).await {
        written.unwrap();
    }
}

#[tokio::test]
async fn two_processes_writing_at_once_keep_one_chain() {
    let (_folder, path, store) = scratch();
    let other = Store::open(&path).unwrap();
    tokio::join!(fill(&store, 600), fill(&other, 600));
    assert!(matches!(verify(&store).await, Ok(Whole { last: 1200, .. })));
    let mut pages = Pages::new(&store, Filter { caller: Some("b".to_owned()), ..Filter::default() });
    let mut found = 0;
    while let Some(page) = pages.next().await.unwrap() {
        found += page.len();
    }
    assert_eq!(found, 800);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn verify_names_the_first_record_that_was_touched() {
    for tampering in [
        "UPDATE audit SET body = replace(body, 'uptime', 'whoami') WHERE seq = 3",
        "UPDATE audit SET caller = 'c' WHERE seq = 3",
        "UPDATE audit SET time = 0 WHERE seq = 3",
        "DELETE FROM audit WHERE seq = 3",
        "UPDATE audit SET seq = 9 WHERE seq = 3; UPDATE audit SET seq = 3 WHERE seq = 4",
    ] {
        let (_folder, path, store) = scratch();
        fill(&store, 5).await;
        Connection::open(&path).unwrap().execute_batch(tampering).unwrap();
        assert!(matches!(verify(&store).await, Err(ChainError::Broken { seq: 3, .. })), "{tampering}");
    }
}

#[tokio::test]
async fn failed_work_is_undone_and_spares_its_batch() {
    let (_folder, _, store) = scratch();
    let failing = store.write(|store| {
        store.record(Event::Allowed, by("a"))?;
        Err::<(), _>(StoreError::new("no"))
    });
    let (failed, ()) = tokio::join!(failing, fill(&store, 2));
    assert_eq!(failed.unwrap_err().to_string(), "no");
    assert!(matches!(verify(&store).await, Ok(Whole { last: 2, .. })));
}

#[test]
fn a_database_from_a_newer_release_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(Store::open(&path).err().unwrap().to_string().contains("newer Gatehouse"));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[tokio::test]
async fn a_join_token_works_once_and_only_in_time() {
    let (_folder, _, store) = scratch();
    let now = Timestamp::now();
    let expires = now + SignedDuration::from_mins(1);
    let taken = store.write(move |store| {
        store.put_join_token("db1", "secret", expires)?;
        let tries = [("other", now), ("secret", expires), ("secret", now), ("secret", now)];
        tries.into_iter().map(|(secret, at)| store.take_join_token(secret, at)).collect::<Result<Vec<_>, _>>()
    });
    assert_eq!(taken.await.unwrap(), [None, None, Some("db1".to_owned()), None]);
}

#[tokio::test]
async fn a_log_that_is_rebuilt_or_cut_fails_its_checkpoints_and_is_not_signed_again() {
    let (_folder, path, store) = scratch();
    fill(&store, 5).await;
    let kept = chain::checkpoint(&store, &key(), None).await.unwrap();
    let database = Connection::open(&path).unwrap();
    database.execute_batch("DELETE FROM audit WHERE seq > 3").unwrap();
    assert!(matches!(verify(&store).await, Err(ChainError::Broken { seq: 4, .. })));
    fill(&store, 4).await;
    assert!(matches!(verify(&store).await, Err(ChainError::Broken { seq: 5, .. })));
    database.execute_batch("DELETE FROM checkpoints").unwrap();
    assert!(matches!(verify(&store).await, Ok(Whole { last: 7, signed: 0, .. })));
    assert!(chain::verify(&store, key().public_key(), Some(kept.clone())).await.is_err());
    assert!(chain::checkpoint(&store, &key(), Some(kept)).await.is_err());
}

#[tokio::test]
async fn retention_leaves_the_rest_verifiable_and_cannot_be_imitated() {
    let (_folder, path, store) = scratch();
    let mut checkpoints = Vec::new();
    for _ in 0..3 {
        fill(&store, 600).await;
        checkpoints.push(chain::checkpoint(&store, &key(), None).await.unwrap());
    }
    let before = checkpoints[1].time + SignedDuration::from_millis(2);
    assert_eq!(chain::prune(&store, &key(), before).await.unwrap(), Some(1200));
    assert!(matches!(verify(&store).await, Ok(Whole { first: 1201, last: 1801, signed: 1800, .. })));
    assert_eq!(chain::checkpoint(&store, &key(), Some(checkpoints[0].clone())).await.unwrap().seq, 1801);
    assert!(matches!(
        chain::verify(&store, key().public_key(), Some(checkpoints[0].clone())).await,
        Err(ChainError::TooOld(600))
    ));
    let imitation = "UPDATE audit_cut SET signed = (SELECT signed FROM checkpoints WHERE seq = 1800); DELETE FROM audit WHERE seq <= 1800";
    Connection::open(&path).unwrap().execute_batch(imitation).unwrap();
    assert!(verify(&store).await.is_err());
}

#[tokio::test]
async fn a_filter_on_time_finds_records_on_both_sides_of_a_jump_of_the_clock() {
    let (_folder, path, store) = scratch();
    fill(&store, 6).await;
    Connection::open(&path).unwrap().execute_batch("UPDATE audit SET time = 5000 WHERE seq IN (2, 5)").unwrap();
    let [early, late] = [1, 9].map(|second| Timestamp::from_second(second).ok());
    for (caller, since, until, expected) in [
        (None, early, late, &[2, 5][..]),
        (None, late, None, &[1, 3, 4, 6]),
        (None, None, early, &[]),
        (Some("b".to_owned()), late, None, &[3, 6]),
    ] {
        let page = Pages::new(&store, Filter { caller, since, until, ..Filter::default() }).next().await.unwrap();
        assert_eq!(page.unwrap_or_default().iter().map(|row| row.seq).collect::<Vec<_>>(), expected);
    }
}
