//! The results of SQL statements.

use std::time::Duration;

use polars::prelude::*;
use polars_maxstorage::{ErrorKind, Result, ScanOptions, scan_maxstorage, scan_maxstorage_query};

use crate::support::*;

fn query(service: &Service, sql: &str) -> Result<LazyFrame> {
    scan_maxstorage_query(&service.client, sql, ScanOptions::default())
}

#[test]
fn a_statement_runs_once_and_its_whole_result_can_be_read_often() {
    let service = Service::start("");
    let frame = df!("id" => up_to(25_000), "word" => vec!["w"; 25_000]).unwrap();
    service.register_query("SELECT anything", batch(&frame));
    let result = query(&service, "SELECT anything").unwrap();
    assert_same(&result.clone().collect().unwrap(), &frame);
    let last = result
        .clone()
        .filter(col("id").gt(lit(24_998)))
        .collect()
        .unwrap();
    assert_eq!(ids(&last), [24_999]);
    assert_same(
        &result.select([col("id")]).limit(3).collect().unwrap(),
        &id_frame(0..3),
    );
    let head = service.calls("InstanceRead").pop().unwrap();
    assert_eq!(
        (head.rows, &head.body["Columns"]),
        (3, &serde_json::json!(["id"]))
    );
    assert_eq!(service.calls("SubmitSql").len(), 1);
}

#[test]
fn a_view_is_read_through_a_statement() {
    let service = Service::with_ids(10);
    service
        .execute("CREATE VIEW v AS SELECT id FROM t WHERE id < 4")
        .unwrap();
    let direct = scan_maxstorage(&service.client, "v", ScanOptions::default());
    assert_fails(direct, ErrorKind::Unsupported, &["scan_maxstorage_query"]);
    let read = |sql| query(&service, sql).unwrap().collect().unwrap();
    assert_same(&read("SELECT * FROM v"), &id_frame(0..4));
    assert_same(&read("SELECT * FROM v WHERE id > 9"), &id_frame(0..0));
}

#[test]
fn a_failed_statement_gives_its_reason_and_an_unanswered_one_is_not_sent_again() {
    let service = Service::with_ids(1);
    assert_fails(
        query(&service, "SELECT * FROM absent"),
        ErrorKind::Sql,
        &["absent"],
    );
    service.inject(lost_reply("SubmitSql"));
    assert_fails(
        query(&service, "SELECT * FROM t"),
        ErrorKind::Sql,
        &["may be running"],
    );
    assert_eq!(service.calls("SubmitSql").len(), 2);
}

#[test]
fn dropping_the_call_cancels_the_statement() {
    let service = Service::with_ids(1);
    service.behave(|behaviour| behaviour.sql_duration_ms = 3_600_000);
    let hints = Default::default();
    let mut call = service
        .client
        .scan_query("SELECT * FROM t", &hints, ScanOptions::default());
    assert!(call.wait_for(Duration::from_millis(50)).unwrap().is_none());
    drop(call);
    eventually(|| service.calls("CancelInstance").len() == 1);
}
