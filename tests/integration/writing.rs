//! Sinks in every mode.

use polars::prelude::*;
use polars_maxstorage::{
    Compression, ErrorKind, ExtraColumns, MissingColumns, PartitionOverwrite, SinkOptions,
    WriteMode,
};

use crate::support::*;

pub const KEYED: &str = r#"CREATE TABLE t (id BIGINT NOT NULL, word STRING, PRIMARY KEY (id))
    TBLPROPERTIES ("transactional"="true", "acid.cdc.mode.enable"="true")"#;

/// The table `t`, whose partitions 1, 2 and 3 each hold their number.
pub fn three_days() -> Service {
    let service = Service::start("CREATE TABLE t (id BIGINT) PARTITIONED BY (day BIGINT)");
    for day in 1..=3 {
        service.load("t", &[("day", &day.to_string())], &id_frame([day]));
    }
    service
}

pub fn dynamic_overwrite() -> SinkOptions {
    SinkOptions {
        partition_overwrite: Some(PartitionOverwrite::Dynamic),
        ..mode(WriteMode::Overwrite)
    }
}

fn overwrite_of(partition: &str) -> SinkOptions {
    SinkOptions {
        partition: Some(partition.parse().unwrap()),
        ..mode(WriteMode::Overwrite)
    }
}

#[test]
fn frames_and_queries_are_appended_with_each_codec() {
    let service = Service::with_ids(0);
    let codecs = [
        Compression::Zstd,
        Compression::Lz4,
        Compression::Uncompressed,
    ];
    let sent = codecs.map(|codec| {
        let options = SinkOptions {
            compression: Some(codec),
            ..mode(WriteMode::Overwrite)
        };
        let result = service.sink(&id_frame(0..5000), "t", options).unwrap();
        let query = id_frame(0..6000).lazy().filter(col("id").gt_eq(lit(5000)));
        assert_eq!(
            (
                result.rows,
                service.sink(&query, "t", append()).unwrap().rows
            ),
            (5000, 1000)
        );
        let read = service.scan_with("t", |options| options.compression = Some(codec));
        assert_eq!(ids(&read.collect().unwrap()), up_to(6000));
        result.bytes_sent
    });
    assert!(sent[0] < sent[2] && sent[1] < sent[2], "{sent:?}");
}

#[test]
fn a_scan_is_copied_to_another_table_and_over_its_own() {
    let service = three_days();
    let mut scan = service.scan("t");
    scan.collect_schema().unwrap();
    let options = SinkOptions {
        partition_by: vec!["day".into()],
        ..create()
    };
    let result = service.sink(&scan, "copy", options).unwrap();
    assert_eq!(result.partitions, ["day=1", "day=2", "day=3"]);
    assert_same(&service.read("copy"), &service.read("t"));
    service
        .sink(
            &scan.with_column(col("id") * lit(10)),
            "t",
            dynamic_overwrite(),
        )
        .unwrap();
    assert_eq!(service.stored_ids("t"), [10, 20, 30]);
}

#[test]
fn a_scan_that_fails_inside_a_sink_keeps_its_kind() {
    let service = three_days();
    service.inject(always("TableRead", status(403, "NoPermission")));
    let outcome = service.sink(&service.scan("t"), "t", dynamic_overwrite());
    assert_fails(
        outcome,
        ErrorKind::PermissionDenied,
        &["Nothing was committed"],
    );
    assert_eq!(service.stored_ids("t"), [1, 2, 3]);
}

#[test]
fn an_overwrite_touches_only_its_partition_and_a_failed_one_nothing() {
    let service = three_days();
    service
        .sink(&id_frame([30]), "t", overwrite_of("day=3"))
        .unwrap();
    assert_eq!(service.stored_ids("t"), [1, 2, 30]);

    let fits = col("id").strict_cast(DataType::Int16);
    let failing = concat(
        [0..30_000, 30_000..60_000].map(|ids| id_frame(ids).lazy()),
        UnionArgs::default(),
    );
    let options = SinkOptions {
        buffer_size: Some(20_000),
        ..overwrite_of("day=3")
    };
    let outcome = service.sink(&failing.unwrap().select([fits]), "t", options);
    assert_fails(outcome, ErrorKind::Local, &["Nothing was committed"]);
    assert_eq!(service.stored_ids("t"), [1, 2, 30]);
    eventually(|| service.open_write_sessions() == 0);
}

#[test]
fn no_rows_empty_a_named_partition_and_touch_no_dynamic_one() {
    let service = three_days();
    let nothing = service.stored("t").clear();
    service.sink(&nothing, "t", dynamic_overwrite()).unwrap();
    assert_eq!(service.stored_ids("t"), [1, 2, 3]);
    service
        .sink(&nothing.lazy(), "t", overwrite_of("day=2"))
        .unwrap();
    assert_eq!(service.stored_ids("t"), [1, 3]);
}

#[test]
fn writes_that_would_surprise_are_refused_before_any_session() {
    let (days, keyed) = (three_days(), Service::start(KEYED));
    for (service, options, remedy) in [
        (&days, mode(WriteMode::Overwrite), "needs a scope"),
        (&days, mode(WriteMode::Upsert), "no primary key"),
        (&days, mode(WriteMode::Delete), "no primary key"),
        (&keyed, append(), "upsert"),
    ] {
        assert_fails(
            service.sink(&service.stored("t"), "t", options),
            ErrorKind::InvalidArgument,
            &[remedy],
        );
        assert_eq!(service.calls("TableCreateWriteSession"), []);
    }
}

#[test]
fn a_partition_column_must_agree_with_the_named_partition() {
    let service = three_days();
    let outcome = service.sink(&service.stored("t"), "t", overwrite_of("day=1"));
    assert_fails(outcome, ErrorKind::InvalidValue, &["day", "row 1"]);
    assert_eq!(service.stored_ids("t"), [1, 2, 3]);
}

#[test]
fn hundreds_of_unsorted_partitions_land_in_one_commit() {
    let service = Service::start("CREATE TABLE t (id BIGINT) PARTITIONED BY (day BIGINT)");
    let query = id_frame(0..3000)
        .lazy()
        .with_column((col("id") * lit(7) % lit(300)).alias("day"));
    assert_eq!(
        service
            .sink(&query, "t", append())
            .unwrap()
            .partitions
            .len(),
        300
    );
    assert_same(&by_id(&service.read("t")), &query.collect().unwrap());
    assert_eq!(service.calls("TableCommitWriteSession").len(), 1);
}

#[test]
fn the_last_row_for_a_key_wins_across_requests_and_streams() {
    let service = Service::start(KEYED);
    let round = |word: &str, gone: Expr| {
        id_frame(0..200)
            .lazy()
            .with_columns([lit(word).alias("word"), gone.alias("gone")])
    };
    let last = round("B", lit(false)).filter(col("id").lt(lit(100)));
    let rounds = [
        round("A", lit(false)),
        round("", col("id").lt(lit(150))),
        last,
    ];
    let options = SinkOptions {
        delete_column: Some("gone".into()),
        buffer_size: Some(500),
        ..mode(WriteMode::Upsert)
    };
    service
        .sink(&concat(rounds, UnionArgs::default()).unwrap(), "t", options)
        .unwrap();
    assert!(service.calls("TableCreateWriteStream").len() > 1);
    let stored = by_id(&service.read("t"));
    assert_eq!(ids(&stored), Vec::from_iter((0..100).chain(150..200)));
    assert_eq!(
        texts(&stored, "word"),
        [vec!["B"; 100], vec![""; 50]].concat()
    );

    service
        .sink(&id_frame(1..500), "t", mode(WriteMode::Delete))
        .unwrap();
    assert_eq!(service.stored_ids("t"), [0]);
}

#[test]
fn a_new_table_has_its_key_partitions_comment_and_lifecycle() {
    let service = Service::start("");
    let frame = df!("id" => [1, 1], "ds" => ["a", "a"], "word" => ["old", "new"]).unwrap();
    assert_fails(
        service.sink(&frame, "t", append()),
        ErrorKind::NotFound,
        &["create_if_not_exists"],
    );
    let mut options = SinkOptions {
        mode: WriteMode::Upsert,
        ..create()
    };
    (options.primary_key, options.partition_by) = (vec!["id".into()], vec!["ds".into()]);
    options.table_options.comment = Some("it's new".into());
    options.table_options.lifecycle = Some(7);
    service.sink(&frame, "t", options).unwrap();
    let info = service.table("t").info().wait().unwrap();
    assert_eq!(
        (info.primary_key, &*info.partition_keys[0].name),
        (vec!["id".to_owned()], "ds")
    );
    assert_eq!(
        (info.comment.as_deref(), info.lifecycle),
        (Some("it's new"), Some(7))
    );
    assert_eq!(texts(&service.read("t"), "word"), ["new"]);
}

#[test]
fn missing_and_extra_columns_pass_on_request() {
    let service = Service::start("CREATE TABLE t (id BIGINT, note STRING)");
    let options = SinkOptions {
        missing_columns: MissingColumns::Insert,
        extra_columns: ExtraColumns::Ignore,
        ..append()
    };
    service
        .sink(&df!("spare" => [true], "id" => [1]).unwrap(), "t", options)
        .unwrap();
    assert_same(
        &service.read("t"),
        &df!("id" => [1i64], "note" => [None::<&str>]).unwrap(),
    );
}

#[test]
fn requests_are_cut_by_bytes() {
    let service = Service::start("CREATE TABLE t (id BIGINT, page STRING)");
    service.behave(|behaviour| behaviour.max_request_bytes = 8_000_000);
    let pages = vec!["x".repeat(100_000); 300];
    let frame = df!("id" => up_to(300), "page" => pages).unwrap();
    let options = SinkOptions {
        compression: Some(Compression::Uncompressed),
        ..append()
    };
    assert!(service.sink(&frame, "t", options).unwrap().bytes_sent > 30_000_000);
    assert_same(&by_id(&service.stored("t")), &frame);
}

#[test]
fn a_writer_stays_only_a_little_ahead_of_a_slow_service() {
    let service = Service::with_ids(0);
    service.behave(|behaviour| behaviour.latency_ms = 10);
    let (table, rows) = (service.table("t"), batch(&id_frame(0..100_000)));
    let options = with(|options: &mut SinkOptions| {
        (options.buffer_size, options.max_connections) = (Some(800), Some(8));
    });
    let mut writer = table.writer(rows.schema_ref(), options).wait().unwrap();
    writer.write(rows).wait().unwrap();
    assert!(writer.progress().rows() > 50_000);
    writer.commit().wait().unwrap();
    assert_eq!(service.stored_ids("t"), up_to(100_000));
}
