//! Writes that meet faults: all of a commit or none of it, and an error that says which.

use polars::prelude::*;
use polars_maxstorage::emulator::{Fault, FaultKind};
use polars_maxstorage::{Client, ErrorKind, SinkOptions, TableWriter};

use crate::support::*;
use crate::writing::{dynamic_overwrite, three_days};

const COMMIT: &str = "TableCommitWriteSession";

fn uploaded(client: &Client) -> TableWriter {
    let (table, rows) = (client.table("t").unwrap(), batch(&id_frame(10..20)));
    let mut writer = table.writer(rows.schema_ref(), append()).wait().unwrap();
    writer.write(rows).wait().unwrap();
    writer.flush().wait().unwrap();
    writer
}

#[test]
fn a_request_whose_reply_is_lost_lands_once() {
    for exactly_once in [true, false] {
        let service = Service::with_ids(0);
        service.behave(|behaviour| behaviour.exactly_once = exactly_once);
        service.inject(Fault {
            skip: 200,
            ..lost_reply("TableWrite")
        });
        let options = SinkOptions {
            buffer_size: Some(80),
            max_connections: Some(3),
            ..append()
        };
        service.sink(&id_frame(0..4500), "t", options).unwrap();
        assert_eq!(service.stored_ids("t"), up_to(4500));
        assert!(service.calls("TableWrite").len() >= 450 && service.faults_struck() == 1);
    }
}

#[test]
fn a_lost_commit_reply_is_settled_by_repeating_the_commit() {
    let service = Service::with_ids(0);
    service.inject(lost_reply(COMMIT));
    service.sink(&id_frame(0..5), "t", append()).unwrap();
    assert_eq!(service.stored_ids("t"), up_to(5));
    let commits = service.calls(COMMIT);
    assert!(commits.len() == 2 && commits[1].body["StreamIds"][0].is_string());
}

#[test]
fn an_unanswered_commit_is_unknown_and_never_aborted() {
    for (after_effect, rows) in [(true, 5), (false, 0)] {
        let service = Service::with_ids(0);
        service.inject(Fault {
            after_effect,
            ..always(COMMIT, FaultKind::Reset)
        });
        let outcome = service.sink(&id_frame(0..5).lazy(), "t", append());
        assert_fails(
            outcome,
            ErrorKind::CommitOutcomeUnknown,
            &["cannot be known"],
        );
        assert_eq!(service.stored_ids("t"), up_to(rows));
        assert_eq!(service.calls("TableAbortWriteSession"), []);
    }
}

#[test]
fn a_refusal_after_a_lost_reply_is_still_unknown() {
    let service = Service::with_ids(0);
    service.inject(lost_reply(COMMIT));
    service.inject(once(COMMIT, FaultKind::ExpireSession));
    assert_fails(
        service.sink(&id_frame(0..5), "t", append()),
        ErrorKind::CommitOutcomeUnknown,
        &[],
    );
    assert_eq!(service.stored_ids("t"), up_to(5));
}

#[test]
fn a_partial_commit_lists_the_partitions_by_outcome() {
    let service = three_days();
    service.inject(Fault {
        skip: 2,
        ..once(COMMIT, status(403, "NoPermission"))
    });
    let frame = df!("id" => [10, 20, 30], "day" => [1, 2, 3]).unwrap();
    let error = assert_fails(
        service.sink(&frame, "t", dynamic_overwrite()),
        ErrorKind::PartialCommit,
        &[],
    );
    let (claims, stored) = (error.partitions().unwrap(), service.stored("t"));
    assert_eq!(
        (
            claims.committed.len(),
            claims.not_committed.len(),
            claims.unknown.len()
        ),
        (2, 1, 0)
    );
    for (day, id) in integers(&stored, "day").into_iter().zip(ids(&stored)) {
        assert_eq!(claims.committed.contains(&format!("day={day}")), id >= 10);
    }
    let requests = service.requests();
    let mut from_first_commit = requests.iter().skip_while(|sent| sent.action != COMMIT);
    assert!(from_first_commit.all(|sent| sent.action != "TableWrite"));
}

#[test]
fn a_writer_that_is_aborted_or_dropped_leaves_nothing() {
    let service = Service::with_ids(3);
    let (mut aborted, dropped) = (uploaded(&service.client), uploaded(&service.client));
    assert_eq!(
        (aborted.progress().rows(), service.open_write_sessions()),
        (10, 2)
    );
    aborted.abort().wait().unwrap();
    assert_fails(
        aborted.commit().wait(),
        ErrorKind::InvalidArgument,
        &["ended"],
    );
    drop(dropped);
    eventually(|| service.open_write_sessions() == 0);
    assert_eq!(service.stored_ids("t"), up_to(3));
}

#[test]
fn a_killed_process_leaves_the_table_as_it_was() {
    const OPTIONS: &str = "MAXSTORAGE_TEST_OPTIONS";
    if is_child() {
        let options: Vec<(String, String)> =
            serde_json::from_str(&std::env::var(OPTIONS).unwrap()).unwrap();
        let _uncommitted = uploaded(&Client::from_options(options).unwrap());
        return std::thread::sleep(PATIENCE);
    }
    let service = Service::with_ids(3);
    let mut command = child();
    command.env(
        OPTIONS,
        serde_json::to_string(&service.storage_options()).unwrap(),
    );
    command
        .env_remove("ODPS_TUNNEL_ENDPOINT")
        .stdout(std::process::Stdio::null());
    let mut process = command.spawn().unwrap();
    eventually(|| {
        service
            .calls("TableWrite")
            .iter()
            .any(|write| write.rows == 10)
    });
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(ids(&service.read("t")), up_to(3));
}
