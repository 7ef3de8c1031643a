use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use super::audit::{Chain, Entry, Event, Filter, Pages, verify};
use super::*;

fn scratch() -> (tempfile::TempDir, PathBuf, Store) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let store = Store::open(&path).unwrap();
    (folder, path, store)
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
    assert!(matches!(verify(&store).await.unwrap(), Chain::Whole { records: 1200, .. }));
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
        assert!(matches!(verify(&store).await.unwrap(), Chain::Broken { seq: 3, .. }), "{tampering}");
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
    assert!(matches!(verify(&store).await.unwrap(), Chain::Whole { records: 2, .. }));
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
