//! Scans: what they ask of the service, and what they answer.

use std::sync::Mutex;

use polars::prelude::*;
use polars_maxstorage::emulator::{FaultKind, Filtering};
use polars_maxstorage::{
    ErrorKind, FrameQuery, Partitions, ScanOptions, Slice, WriteMode, scan_maxstorage,
    scan_maxstorage_batches,
};
use serde_json::json;

use crate::support::*;

/// Three days of 100 rows each, in blocks of 10.
fn orders() -> Service {
    let service =
        Service::start("CREATE TABLE orders (id BIGINT, city STRING) PARTITIONED BY (ds STRING)");
    service.behave(|behaviour| behaviour.block_rows = 10);
    for (day, ds) in (0..).zip(["20270101", "20270102", "20270103"]) {
        let ids: Vec<i64> = (day * 100..day * 100 + 100).collect();
        let cities: Vec<String> = ids.iter().map(|id| format!("city {}", id % 3)).collect();
        let frame = df!("id" => ids, "city" => cities).unwrap();
        service.load("orders", &[("ds", ds)], &frame);
    }
    service
}

fn batches(
    service: &Service,
    options: ScanOptions,
    query: FrameQuery,
) -> polars_maxstorage::Result<Vec<i64>> {
    let frames = scan_maxstorage_batches(&service.client, "t", options, query)?;
    Ok(frames
        .collect::<Result<Vec<_>, _>>()?
        .iter()
        .flat_map(ids)
        .collect())
}

fn filtered(filter: Expr) -> FrameQuery {
    with(|query: &mut FrameQuery| query.filter = Some(filter))
}

#[test]
fn schema_and_explain_open_no_session() {
    let service = orders();
    let mut scan = service.scan("Orders");
    let schema = scan.collect_schema().unwrap();
    assert!(schema.iter_names().eq(["id", "city", "ds"]));
    let plan = scan.filter(col("id").gt(lit(7))).explain(true).unwrap();
    assert!(
        plan.contains("demo.orders") && plan.contains("SELECTION"),
        "{plan}"
    );
    assert_eq!(service.calls("TableCreateReadSession"), []);
}

#[test]
fn projection_filter_and_partitions_reach_the_service() {
    let service = orders();
    let filter = col("ds").eq(lit("20270102")).and(col("id").gt_eq(lit(195)));
    let answer = service.scan("orders").filter(filter).select([col("id")]);
    assert_same(&answer.collect().unwrap(), &id_frame(195..200));
    assert_eq!(service.asked("RequiredPartitions"), json!(["ds=20270102"]));
    assert_eq!(service.asked("RequiredDataColumns"), json!(["id"]));
    assert_eq!(service.rows_downloaded(), 10);
}

#[test]
fn any_expression_over_partition_columns_prunes() {
    let service = orders();
    let day = col("ds").cast(DataType::Int64) % lit(100);
    let third = service
        .scan("orders")
        .filter(day.clone().eq(lit(3)))
        .collect();
    assert_eq!(ids(&third.unwrap()), Vec::from_iter(200..300));
    assert_eq!(service.rows_downloaded(), 100);

    service.clear_requests();
    let none = service.scan("orders").filter(day.eq(lit(9))).collect();
    assert_eq!(none.unwrap().shape(), (0, 3));
    assert_eq!(service.calls("TableCreateReadSession"), []);
}

#[test]
fn partition_values_that_cannot_be_named_are_still_selected() {
    let service = Service::start("CREATE TABLE t (id BIGINT) PARTITIONED BY (path STRING)");
    let values = ["a/b", "a=b", "a,b", "it's", "plain"];
    for (id, value) in (0..).zip(values) {
        service.load("t", &[("path", value)], &id_frame([id]));
    }
    for (id, value) in (0..).zip(values) {
        let found = service.scan("t").filter(col("path").eq(lit(value)));
        assert_eq!(ids(&found.select([col("id")]).collect().unwrap()), [id]);
    }
}

#[test]
fn named_and_latest_partitions() {
    let service = orders();
    let scan = |partitions| {
        let options = with(|options: &mut ScanOptions| options.partitions = partitions);
        Ok::<_, polars_maxstorage::Error>(
            scan_maxstorage(&service.client, "orders", options)?.collect()?,
        )
    };
    let named = |spec: &str| Partitions::Named(vec![spec.parse().unwrap()]);
    assert_eq!(
        ids(&scan(Partitions::Latest).unwrap()),
        Vec::from_iter(200..300)
    );
    assert_eq!(ids(&scan(named("ds=20270101")).unwrap()), up_to(100));
    assert_fails(scan(named("ds=1999")), ErrorKind::NotFound, &["20270103"]);
}

#[test]
fn only_partition_columns_download_nothing() {
    let service = orders();
    let days = service
        .scan("orders")
        .select([col("ds")])
        .collect()
        .unwrap();
    assert_same(&days, &service.stored("orders").select(["ds"]).unwrap());
    assert_eq!(service.table("orders").count_rows().wait().unwrap(), 300);
    assert_eq!(service.rows_downloaded(), 0);
}

#[test]
fn counts_and_constants_keep_the_height() {
    let service = orders();
    let count = |frame: LazyFrame| integers(&frame.select([len()]).collect().unwrap(), "len");
    assert_eq!(count(service.scan("orders")), [300]);
    assert_eq!(
        count(service.scan("orders").filter(col("id").lt(lit(15)))),
        [15]
    );
    let constant = service.scan("orders").with_column(lit(1).alias("one"));
    assert_eq!(
        constant.select([col("one")]).collect().unwrap().height(),
        300
    );
    let numbered = service
        .scan("orders")
        .with_row_index("n", None)
        .select([col("n")]);
    assert_eq!(integers(&numbered.collect().unwrap(), "n"), up_to(300));
}

#[test]
fn a_limit_before_a_filter_comes_first_and_downloads_little() {
    let service = Service::with_ids(10_000);
    let answer = service.scan("t").limit(5).filter(col("id").gt(lit(2)));
    assert_eq!(ids(&answer.collect().unwrap()), [3, 4]);
    assert_eq!(service.rows_downloaded(), 5);
}

#[test]
fn sort_with_limit_gives_the_top_rows() {
    let service = Service::with_ids(1000);
    let top = |frame: LazyFrame| {
        let descending = SortMultipleOptions::new().with_order_descending(true);
        ids(&frame.sort(["id"], descending).limit(3).collect().unwrap())
    };
    assert_eq!(top(service.scan("t")), [999, 998, 997]);
    assert_eq!(
        top(service.scan("t").filter(col("id").lt(lit(50)))),
        [49, 48, 47]
    );
    assert_eq!(service.rows_downloaded(), 1100);
}

#[test]
fn set_and_null_tests_keep_three_valued_logic() {
    let service = Service::start("CREATE TABLE t (id BIGINT, a BIGINT, b BIGINT)");
    service.behave(|behaviour| behaviour.filtering = Filtering::Exact);
    let rows = df!(
        "id" => [0i64, 1, 2, 3, 4],
        "a" => [Some(1i64), Some(1), None, Some(2), Some(3)],
        "b" => [0i64, 5, 5, 5, 5],
    );
    service.load("t", &[], &rows.unwrap());
    let in_set = col("a").is_in(one_of(Series::new("".into(), [1i64, 2])), false);
    let or_null = |name: &str, value: i64| col(name).eq(lit(value)).or(col(name).is_null());
    for pushdown in [true, false] {
        let keep = |filter: Expr| {
            let scan = service.scan_with("t", |options| options.pushdown = pushdown);
            let kept = ids(&scan.filter(filter).collect().unwrap());
            assert_eq!(service.asked("FilterPredicate") != "", pushdown);
            kept
        };
        assert_eq!(keep(in_set.clone()), [0, 1, 3]);
        assert_eq!(keep(in_set.clone().not()), [4]);
        assert_eq!(keep(or_null("a", 1).and(or_null("b", 5))), [1, 2]);
    }
}

#[test]
fn a_function_in_a_filter_is_still_applied() {
    let service = Service::with_ids(300);
    let doubled = col("id").map(|ids| Ok(&ids * 2), |_, field| Ok(field.clone()));
    let filter = doubled.eq(lit(20)).and(col("id").lt(lit(100)));
    assert_eq!(
        ids(&service.scan("t").filter(filter).collect().unwrap()),
        [10]
    );
    assert_eq!(service.rows_downloaded(), 100);
}

#[test]
fn an_added_column_is_null_in_older_rows() {
    let service = Service::start("CREATE TABLE t (id BIGINT)");
    service.sink(&id_frame([1, 2]), "t", append()).unwrap();
    let older_scan = service.scan("t");
    service
        .execute("ALTER TABLE t ADD COLUMNS (note STRING)")
        .unwrap();
    service
        .sink(&df!("id" => [3], "note" => ["x"]).unwrap(), "t", append())
        .unwrap();
    let expected = df!("id" => [1i64, 2, 3], "note" => [None, None, Some("x")]).unwrap();
    assert_same(&service.read("t"), &expected);
    assert_eq!(ids(&older_scan.collect().unwrap()), [1, 2, 3]);
}

#[test]
fn typed_errors_survive_collect() {
    let service = Service::with_ids(10);
    let missing = scan_maxstorage(&service.client, "absent", ScanOptions::default());
    assert_fails(missing, ErrorKind::NotFound, &["demo.absent"]);

    service.inject(always("TableRead", status(403, "NoPermission")));
    let scan = service.scan("t");
    let joined = scan
        .clone()
        .inner_join(id_frame([1]).lazy(), col("id"), col("id"));
    let both = concat([scan.clone(), scan.clone()], UnionArgs::default()).unwrap();
    for query in [scan, joined, both] {
        let error = assert_fails(query.collect(), ErrorKind::PermissionDenied, &[]);
        assert_eq!(
            (error.code(), error.table()),
            (Some("NoPermission"), Some("demo.t"))
        );
        assert!(error.request_id().is_some());
    }
}

#[test]
fn the_iterator_slices_then_filters_in_small_frames() {
    let service = Service::with_ids(1000);
    let options = with(|options: &mut ScanOptions| options.split_rows = Some(10));
    let mut query = filtered((col("id") % lit(2)).eq(lit(0)));
    query.slice = Some(Slice {
        offset: -50,
        length: Some(40),
    });
    let frames = scan_maxstorage_batches(&service.client, "t", options, query).unwrap();
    let frames: Vec<DataFrame> = frames.map(Result::unwrap).collect();
    assert_eq!(frames.len(), 4);
    assert!(frames.iter().flat_map(ids).eq((950..990).step_by(2)));
    assert_eq!(service.rows_downloaded(), 40);
}

#[test]
fn the_iterator_refuses_a_filter_that_looks_at_other_rows() {
    let service = Service::with_ids(1000);
    let above_mean = col("id").gt(col("id").mean());
    let as_float = |options: &mut ScanOptions| {
        options.schema_overrides = vec![("id".into(), DataType::Float64)];
    };
    for (options, filter) in [
        (ScanOptions::default(), above_mean.clone()),
        (
            ScanOptions::default(),
            above_mean.clone().and(col("id").gt(lit(5))),
        ),
        (with(as_float), above_mean),
    ] {
        let outcome = batches(&service, options, filtered(filter));
        assert_fails(outcome, ErrorKind::InvalidArgument, &["each row by itself"]);
    }
    let by_row = filtered(col("id").lt(lit(2.5)));
    assert_eq!(
        batches(&service, with(as_float), by_row).unwrap(),
        [0, 1, 2]
    );
}

#[test]
fn the_iterator_takes_a_filter_that_polars_folds_away() {
    let service = Service::with_ids(5);
    let keep = |filter| batches(&service, ScanOptions::default(), filtered(filter)).unwrap();
    assert_eq!(keep(col("id").gt(lit(2)).or(lit(true))), up_to(5));
    assert_eq!(keep(col("id").gt(lit(2)).and(lit(false))), up_to(0));
    assert_eq!(
        keep(col("id").gt(lit(3)).and(col("id").lt(lit(1)))),
        up_to(0)
    );
}

#[test]
fn joins_and_copies_finish_on_one_connection() {
    in_own_process("POLARS_MAXSTORAGE_MAX_CONNECTIONS", &["1"], || {
        let mut service = Service::with_ids(20_000);
        service.reconnect(|settings| settings.max_buffer_bytes = 1 << 16);
        let scan = |rows| service.scan_with("t", |options| options.split_rows = Some(rows));
        let joined = scan(900).inner_join(scan(1100), col("id"), col("id"));
        service.sink(&joined, "joined", create()).unwrap();
        assert_eq!(service.stored_ids("joined"), up_to(20_000));

        let options = with(|options: &mut ScanOptions| options.split_rows = Some(500));
        let source = service.table("t").scan(options).wait().unwrap();
        let mut options = mode(WriteMode::Overwrite);
        options.buffer_size = Some(4000);
        let mut writer = service
            .table("joined")
            .writer(&source.schema(), options)
            .wait()
            .unwrap();
        for batch in source.read(Default::default()).unwrap() {
            writer.write(batch.unwrap()).wait().unwrap();
        }
        writer.commit().wait().unwrap();
        assert_eq!(service.stored_ids("joined"), up_to(20_000));
        assert_eq!(polars_maxstorage::set_process_connections(2).unwrap(), 1);
    });
}

#[test]
fn more_scans_than_polars_has_threads_do_not_hang() {
    in_own_process("POLARS_MAX_THREADS", &["1", "2"], || {
        let service = orders();
        let scan = |id: i64| {
            let filter = col("id").eq(lit(id)).and(col("ds").lt(lit("20270102")));
            service.scan("orders").filter(filter)
        };
        let plans = (0..12).map(|id| scan(id).logical_plan).collect();
        let frames =
            LazyFrame::collect_all_with_engine(plans, Engine::InMemory, OptFlags::default());
        assert_eq!(
            Vec::from_iter(frames.unwrap().iter().flat_map(ids)),
            up_to(12)
        );
        let all = concat(Vec::from_iter((0..12).map(scan)), UnionArgs::default()).unwrap();
        assert_eq!(ids(&all.collect().unwrap()), up_to(12));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn many_small_scans_leave_no_sockets_or_threads_behind() {
    in_own_process("POLARS_MAX_THREADS", &["2"], || {
        let service = Service::with_ids(1000);
        let held = |what: &str| {
            std::fs::read_dir(format!("/proc/self/{what}"))
                .unwrap()
                .count()
        };
        let after = |scans| {
            for _ in 0..scans {
                assert_eq!(ids(&service.scan("t").limit(1).collect().unwrap()), [0]);
            }
            held("fd") + held("task")
        };
        let (early, late) = (after(10), after(200));
        assert!(
            late < early + 20,
            "{early} sockets and threads became {late}"
        );
    });
}

#[test]
fn tracing_shows_partitions_filter_and_retries() {
    in_own_process("POLARS_VERBOSE", &["0"], || {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        subscriber
            .with_writer(Mutex::new(log.reopen().unwrap()))
            .init();
        let service = orders();
        service.inject(once("TableRead", FaultKind::Reset));
        let filter = col("ds").gt(lit("20270101")).and(col("id").eq(lit(150)));
        assert_eq!(
            ids(&service.scan("orders").filter(filter).collect().unwrap()),
            [150]
        );
        let text = std::fs::read_to_string(log.path()).unwrap();
        for line in [
            "partitions kept: 2",
            "filter sent: ",
            "`id` = 150",
            "retry 1",
        ] {
            assert!(text.contains(line), "no {line:?} in {text}");
        }
        assert!(!text.contains("emulator-key-secret"));
    });
}
