//! The streaming writer.

use std::time::Duration;

use polars::prelude::*;
use polars_maxstorage::{ErrorKind, StreamOptions, StreamWriter, WriteMode};

use crate::support::*;
use crate::writing::{KEYED, three_days};

fn open(service: &Service, change: impl FnOnce(&mut StreamOptions)) -> StreamWriter {
    service
        .table("t")
        .stream_writer(with(change))
        .wait()
        .unwrap()
}

fn write(writer: &StreamWriter, frame: DataFrame) -> polars_maxstorage::Result<()> {
    writer.write(vec![batch(&frame)]).wait()
}

#[test]
fn rows_wait_for_a_flush_and_are_visible_after_it() {
    let service = Service::with_ids(0);
    service.behave(|behaviour| behaviour.streaming_delay_ms = 100);
    let writer = open(&service, |options| {
        (options.auto_flush, options.sink.buffer_size) = (false, Some(200))
    });
    write(&writer, id_frame(0..100)).unwrap();
    assert_eq!(service.calls("TableWrite"), []);
    assert_eq!(writer.flush().wait().unwrap().rows, 100);
    assert_eq!(ids(&service.read("t")), up_to(100));
}

#[test]
fn rows_go_out_by_size_by_time_and_on_request() {
    let service = Service::with_ids(0);
    let by_size = open(&service, |options| options.sink.buffer_size = Some(1));
    let by_time = open(&service, |options| {
        options.flush_interval = Some(Duration::from_millis(10))
    });
    let on_request = open(&service, |_| {});
    for (id, writer) in (0..).zip([&by_size, &by_time, &on_request]) {
        write(writer, id_frame([id])).unwrap();
    }
    eventually(|| service.stored_ids("t") == [0, 1]);
    on_request.flush_in_background().wait().unwrap();
    eventually(|| service.stored_ids("t") == [0, 1, 2]);
}

#[test]
fn a_named_partition_takes_the_rows() {
    let service = three_days();
    let writer = open(&service, |options| {
        options.sink.partition = "day=9".parse().ok()
    });
    write(&writer, id_frame([90])).unwrap();
    assert_eq!(writer.flush().wait().unwrap().partitions, ["day=9"]);
    assert_eq!(integers(&by_id(&service.read("t")), "day"), [1, 2, 3, 9]);
}

#[test]
fn realtime_upserts_keep_their_order() {
    let service = Service::start(KEYED);
    let writer = open(&service, |options| {
        (options.realtime, options.sink.mode) = (true, WriteMode::Upsert);
        options.sink.buffer_size = Some(1);
    });
    for round in 0..20 {
        write(
            &writer,
            df!("id" => [7], "word" => [round.to_string()]).unwrap(),
        )
        .unwrap();
    }
    writer.flush().wait().unwrap();
    assert_eq!(texts(&service.read("t"), "word"), ["19"]);
}

#[test]
fn a_refused_value_costs_only_its_own_write() {
    let service = Service::with_ids(0);
    let writer = open(&service, |_| {});
    assert_fails(
        write(&writer, df!("id" => [1, u64::MAX]).unwrap()),
        ErrorKind::InvalidValue,
        &["id"],
    );
    write(&writer, id_frame([2])).unwrap();
    writer.flush().wait().unwrap();
    assert_eq!(service.stored_ids("t"), [2]);
}

#[test]
fn a_refused_request_is_repeated_and_an_unanswered_one_is_reported() {
    let service = Service::with_ids(0);
    let writer = open(&service, |_| {});
    service.inject(once("TableWrite", status(429, "SlotExceeded")));
    write(&writer, id_frame(0..3)).unwrap();
    writer.flush().wait().unwrap();

    service.inject(lost_reply("TableWrite"));
    write(&writer, id_frame(3..5)).unwrap();
    let words = ["These 2 rows may or may not", "3 rows were accepted"];
    assert_fails(
        writer.flush().wait(),
        ErrorKind::CommitOutcomeUnknown,
        &words,
    );
    assert_fails(
        write(&writer, id_frame([5])),
        ErrorKind::CommitOutcomeUnknown,
        &[],
    );
    assert_eq!(service.stored_ids("t"), up_to(5));
}
