//! Several workers, one commit.

use std::ops::Range;

use polars_maxstorage::{
    ErrorKind, Receipt, SinkOptions, TableWriter, WriteHandle, WriteMode, WriteSession,
};

use crate::support::*;
use crate::writing::{dynamic_overwrite, three_days};

fn begin(service: &Service, options: SinkOptions) -> WriteSession {
    service
        .table("t")
        .begin_write(None, options)
        .wait()
        .unwrap()
}

fn upload(
    session: &WriteSession,
    task: &str,
    version: Option<u64>,
    ids: Range<i64>,
) -> TableWriter {
    let rows = batch(&id_frame(ids));
    let mut writer = session
        .writer(rows.schema_ref(), task, version)
        .wait()
        .unwrap();
    writer.write(rows).wait().unwrap();
    writer.flush().wait().unwrap();
    writer
}

fn run(session: &WriteSession, task: &str, ids: Range<i64>) -> Receipt {
    upload(session, task, None, ids).close().wait().unwrap()
}

#[test]
fn workers_join_by_a_handle_without_secrets() {
    let service = Service::with_ids(50);
    let session = begin(&service, mode(WriteMode::Overwrite));
    let handle = serde_json::to_string(session.handle()).unwrap();
    assert!(!format!("{handle} {session:?}").contains("emulator-key-secret"));
    let receipts = [("a", 0..10), ("任务 b", 10..20), ("idle", 0..0)].map(|(task, ids)| {
        let worker = serde_json::from_str::<WriteHandle>(&handle)
            .unwrap()
            .connect(&service.client);
        serde_json::from_str(&serde_json::to_string(&run(&worker, task, ids)).unwrap()).unwrap()
    });
    assert_eq!(service.stored_ids("t"), up_to(50));
    assert_eq!(session.commit(&receipts).wait().unwrap().rows, 20);
    assert_eq!(service.stored_ids("t"), up_to(20));
}

#[test]
fn a_later_attempt_replaces_one_that_used_more_streams() {
    let service = Service::with_ids(0);
    let session = begin(
        &service,
        SinkOptions {
            buffer_size: Some(100),
            ..append()
        },
    );
    let first = run(&session, "a", 100..400);
    assert!(first.streams.len() > 1);
    let second = run(&session, "a", 0..3);
    assert_fails(
        session.commit(std::slice::from_ref(&first)).wait(),
        ErrorKind::InvalidArgument,
        &["run again"],
    );
    run(&session, "b", 400..410);
    let empty = session.empty_receipt("b", None).wait().unwrap();
    session.commit(&[second, first, empty]).wait().unwrap();
    assert_eq!(service.stored_ids("t"), up_to(3));
}

#[test]
fn a_later_attempt_does_not_inherit_rows_that_an_earlier_one_replayed() {
    for exactly_once in [true, false] {
        let service = Service::with_ids(0);
        service.behave(|behaviour| behaviour.exactly_once = exactly_once);
        let session = begin(&service, append());
        service.inject(lost_reply("TableWrite"));
        drop(upload(&session, "a", Some(1), 0..5));
        let receipt = upload(&session, "a", Some(2), 0..5).close().wait().unwrap();
        session.commit(&[receipt]).wait().unwrap();
        assert_eq!(service.stored_ids("t"), up_to(5));
    }
}

#[test]
fn a_task_without_a_receipt_refuses_the_commit_and_leaves_it_open() {
    let service = Service::with_ids(0);
    let session = begin(&service, append());
    let receipts = [run(&session, "a", 0..5), run(&session, "b", 5..10)];
    assert_fails(
        session.commit(&receipts[..1]).wait(),
        ErrorKind::InvalidArgument,
        &["no receipt"],
    );
    assert_eq!(service.stored_ids("t"), up_to(0));
    session.commit(&receipts).wait().unwrap();
    assert_eq!(service.stored_ids("t"), up_to(10));
}

#[test]
fn a_detached_session_is_resumed_by_id_and_a_dropped_one_aborted() {
    let service = Service::with_ids(0);
    let (mut kept, dropped) = (begin(&service, append()), begin(&service, append()));
    run(&kept, "a", 0..5);
    run(&dropped, "a", 5..10);
    kept.detach();
    let id = kept.id().to_owned();
    drop((kept, dropped));
    eventually(|| service.open_write_sessions() == 1);
    service
        .table("t")
        .resume_write(&id, append())
        .commit_closed_streams()
        .wait()
        .unwrap();
    assert_eq!(service.stored_ids("t"), up_to(5));
}

#[test]
fn a_session_committed_elsewhere_is_not_reported_as_discarded() {
    let service = Service::with_ids(0);
    let session = begin(&service, append());
    let receipts = [run(&session, "a", 0..5)];
    session.commit(&receipts).wait().unwrap();
    let resume = || service.table("t").resume_write(session.id(), append());
    assert!(resume().abort().wait().is_err());
    service.expire_sessions();
    let error = resume().commit(&receipts).wait().unwrap_err();
    assert!(
        !error.to_string().contains("Nothing was committed"),
        "{error}"
    );
    assert_eq!(service.stored_ids("t"), up_to(5));
}

#[test]
fn modes_that_need_an_order_or_many_commits_are_refused() {
    let service = three_days();
    for options in [mode(WriteMode::Upsert), dynamic_overwrite()] {
        let outcome = service.table("t").begin_write(None, options).wait();
        assert_fails(outcome, ErrorKind::InvalidArgument, &["several workers"]);
    }
}
