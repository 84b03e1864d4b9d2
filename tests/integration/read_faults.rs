//! Reads that meet faults give every row once, or an error.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use polars::prelude::*;
use polars_maxstorage::emulator::{Fault, FaultKind, Grant};
use polars_maxstorage::{
    Compression, CredentialProvider, Credentials, ErrorKind, Identity, Query, ScanOptions,
    SplitMode,
};

use crate::support::*;

#[test]
fn a_spoiled_reply_is_fetched_again_or_reported() {
    let mut service = Service::with_ids(1000);
    service.reconnect(|settings| settings.max_retries = 2);
    for (split_mode, kind) in [
        (SplitMode::Rows, FaultKind::EmptyBody),
        (SplitMode::Rows, FaultKind::ShortStream { batches: 4 }),
        (SplitMode::Rows, FaultKind::CutAtMessage { batches: 4 }),
        (SplitMode::Size, FaultKind::EmptyBody),
        (SplitMode::Size, FaultKind::CutAtMessage { batches: 4 }),
        (SplitMode::Size, FaultKind::Corrupt),
        (SplitMode::Size, FaultKind::AbsurdLength),
        (SplitMode::Size, FaultKind::GatewayHtml { status: 200 }),
    ] {
        let scan = service.scan_with("t", |options| {
            (options.split_mode, options.batch_size) = (Some(split_mode), Some(100));
        });
        service.clear_requests();
        service.inject(once("TableRead", kind.clone()));
        assert_eq!(
            ids(&scan.clone().collect().unwrap()),
            up_to(1000),
            "{kind:?}"
        );
        assert_eq!(service.faults_struck(), 1);
        service.inject(always("TableRead", kind));
        assert_fails(
            scan.collect(),
            ErrorKind::Protocol,
            &["gave up after 3 tries"],
        );
        service.clear_faults();
    }
}

#[test]
fn what_was_decoded_of_a_split_that_then_breaks_is_dropped() {
    let mut service = Service::with_ids(300_000);
    service.behave(|behaviour| behaviour.bytes_per_second = Some(2_000_000));
    // The small buffer holds only some of the batches.
    for buffer_bytes in [3 << 20, 1 << 30] {
        service.reconnect(|settings| settings.max_buffer_bytes = buffer_bytes);
        service.clear_requests();
        service.inject(once("TableRead", FaultKind::CutBody { fraction: 0.8 }));
        service.inject(once("TableRead", FaultKind::CutAtMessage { batches: 200 }));
        let scan = service.scan_with("t", |options| options.batch_size = Some(1000));
        let frame = scan.filter(col("id").gt_eq(lit(0))).collect().unwrap();
        assert_eq!(ids(&frame), up_to(300_000));
        assert_eq!(service.faults_struck(), 2);
    }
}

#[test]
fn a_delayed_reader_changes_neither_rows_nor_order() {
    let service = Service::with_ids(1000);
    service.inject(once("TableRead", FaultKind::Stall { ms: 150 }));
    let scan = service.scan_with("t", |options| {
        (options.split_rows, options.max_connections) = (Some(143), Some(3));
    });
    assert_eq!(ids(&scan.collect().unwrap()), up_to(1000));
    assert!(service.calls("TableRead").len() >= 7);
}

#[test]
fn a_range_of_far_larger_rows_is_read_in_parts_and_in_order() {
    let service = Service::start("CREATE TABLE t (id BIGINT, body STRING)");
    let body = |id| "x".repeat(if (100..200).contains(&id) { 30_000 } else { 1 });
    let bodies: Vec<String> = (0..400).map(body).collect();
    let table = df!("id" => up_to(400), "body" => bodies).unwrap();
    service.load("t", &[], &table);
    service.behave(|behaviour| behaviour.bytes_per_second = Some(200_000));
    let scan = service.scan_with("t", |options| {
        options.split_rows = Some(100);
        options.compression = Some(Compression::Uncompressed);
    });
    assert_same(&scan.collect().unwrap(), &table);
    let reads = service.calls("TableRead");
    assert!(reads.iter().any(|read| read.query["Offset"] == "107"));
}

#[test]
fn resets_are_survived_and_giving_up_names_the_place() {
    let service = Service::with_ids(1000);
    service.inject(once("TableRead", FaultKind::Reset));
    service.inject(once("TableRead", FaultKind::CutBody { fraction: 0.3 }));
    assert_eq!(ids(&service.read("t")), up_to(1000));
    assert_eq!(service.faults_struck(), 2);

    service.inject(always("TableRead", FaultKind::Reset));
    let outcome = service.scan("t").collect();
    let session = &service.calls("TableRead").pop().unwrap().query["SessionId"];
    assert_fails(
        outcome,
        ErrorKind::Connection,
        &["demo.t", session, "offset 0"],
    );
}

#[test]
fn a_session_that_expires_under_a_slow_consumer_is_not_resumed() {
    let service = Service::with_ids(10_000);
    let options = with(|options: &mut ScanOptions| {
        (options.split_rows, options.max_connections) = (Some(20), Some(2));
    });
    let scan = service.table("t").scan(options).wait().unwrap();
    let mut batches = scan.read(Query::default()).unwrap();
    batches.next().unwrap().unwrap();
    service.expire_sessions();
    let rest: Result<Vec<_>, _> = batches.collect();
    assert_fails(rest, ErrorKind::SessionExpired, &["again"]);
    assert_eq!(service.calls("TableCreateReadSession").len(), 1);
}

#[test]
fn a_service_with_few_slots_is_read_in_full() {
    let mut service = Service::with_ids(2000);
    service.reconnect(|settings| settings.retry_delay = Duration::from_millis(10));
    let scan = service.scan_with("t", |options| options.split_rows = Some(50));
    service.behave(|behaviour| {
        (behaviour.max_concurrent_requests, behaviour.latency_ms) = (Some(3), 20);
    });
    assert_eq!(ids(&scan.collect().unwrap()), up_to(2000));
    assert!(service.requests().iter().any(|sent| sent.status == 429));
}

#[test]
fn a_session_that_never_becomes_ready_times_out() {
    let mut service = Service::with_ids(10);
    service.reconnect(|settings| settings.session_timeout = Duration::from_millis(50));
    service.behave(|behaviour| behaviour.session_polls = u32::MAX);
    assert_fails(
        service.scan("t").collect(),
        ErrorKind::Service,
        &["session_timeout"],
    );
}

#[test]
fn an_absurdly_nested_reply_is_not_taken_for_an_empty_one() {
    let service = Service::with_ids(0);
    let session = service
        .table("t")
        .begin_write(None, append())
        .wait()
        .unwrap();
    let rows = batch(&id_frame(0..3));
    let mut writer = session
        .writer(rows.schema_ref(), "task", None)
        .wait()
        .unwrap();
    writer.write(rows).wait().unwrap();
    writer.close().wait().unwrap();
    let fault: Fault = once("TableGetWriteSession", FaultKind::DeepNesting);
    service.inject(fault);
    assert_eq!(session.closed_streams().wait().unwrap().len(), 1);
}

/// Gives the token "token-N" on its Nth call. The first lasts for `FIRST_LIFETIME`.
#[derive(Debug, Default)]
struct Tokens(AtomicUsize);

const FIRST_LIFETIME: Duration = Duration::from_millis(300);

impl CredentialProvider for Tokens {
    fn credentials(&self) -> polars_maxstorage::Result<Credentials> {
        let call = self.0.fetch_add(1, SeqCst);
        Ok(Credentials {
            identity: Identity::Bearer(format!("token-{call}").into()),
            expires_at: (call == 0).then(|| SystemTime::now() + FIRST_LIFETIME),
        })
    }
}

#[test]
fn an_expired_token_is_renewed_once_for_all_connections() {
    for is_write in [false, true] {
        let (mut service, tokens) = (Service::with_ids(800), Arc::new(Tokens::default()));
        service.reconnect(|settings| settings.credential_provider = Some(tokens.clone()));
        let grant = |token: &str, valid_for_ms| {
            let bearer_token = Some(token.to_owned());
            service.add_credentials(Grant {
                bearer_token,
                valid_for_ms,
                ..Grant::default()
            });
        };
        grant("token-0", None);
        grant("token-1", None);
        let outlive_token = || {
            std::thread::sleep(FIRST_LIFETIME);
            grant("token-0", Some(0));
        };
        if is_write {
            let (table, rows) = (service.table("t"), batch(&id_frame(800..900)));
            let mut writer = table.writer(rows.schema_ref(), append()).wait().unwrap();
            writer.write(rows).wait().unwrap();
            outlive_token();
            writer.commit().wait().unwrap();
            assert_eq!(service.stored_ids("t"), up_to(900));
        } else {
            let scan = service.scan_with("t", |options| {
                (options.split_rows, options.max_connections) = (Some(50), Some(8));
            });
            outlive_token();
            assert_eq!(ids(&scan.collect().unwrap()), up_to(800));
        }
        assert_eq!(tokens.0.load(SeqCst), 2);
        assert!(service.requests().iter().all(|sent| sent.status < 400));
    }
}
