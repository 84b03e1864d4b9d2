//! Plans, shards, and the options of a read session.

use polars::prelude::*;
use polars_maxstorage::emulator::{self, Filtering};
use polars_maxstorage::{
    Comparison, ErrorKind, Literal, Operand, Predicate, Query, ScanDefinition, ScanOptions,
    ScanPlan, SplitMode, batch_to_frame,
};

use crate::support::*;
use crate::writing::{KEYED, three_days};

fn plan(service: &Service, options: ScanOptions, query: Query) -> ScanPlan {
    let scan = service.table("t").scan(options).wait().unwrap();
    scan.plan(query).wait().unwrap()
}

fn read(service: &Service, part: polars_maxstorage::Result<ScanDefinition>) -> Vec<i64> {
    ids(&part
        .unwrap()
        .connect(&service.client)
        .lazy()
        .unwrap()
        .collect()
        .unwrap())
}

#[test]
fn shards_are_even_disjoint_and_of_one_snapshot() {
    let service = Service::with_ids(1000);
    let options = with(|options: &mut ScanOptions| options.split_rows = Some(300));
    let text = serde_json::to_string(&plan(&service, options, Query::default())).unwrap();
    assert!(!text.contains("emulator-key"));
    let plan: ScanPlan = serde_json::from_str(&text).unwrap();
    service.load("t", &[], &id_frame([5000]));

    let shards: Vec<_> = (0..7)
        .map(|index| read(&service, plan.shard(index, 7)))
        .collect();
    assert!(shards.iter().all(|shard| matches!(shard.len(), 142 | 143)));
    assert_eq!(shards.concat(), up_to(1000));
    assert_eq!((plan.rows(), plan.split_count()), (Some(1000), 4));
    assert!(
        (0..4)
            .flat_map(|index| read(&service, plan.split(index)))
            .eq(0..1000)
    );
    assert_eq!(service.calls("TableCreateReadSession").len(), 1);
    assert_fails(
        plan.shard(7, 7),
        ErrorKind::InvalidArgument,
        &["count from 0"],
    );
}

#[test]
fn the_shards_of_a_filtered_plan_hold_every_match() {
    let service = Service::with_ids(1000);
    let predicate = Predicate::Compare(
        Operand::column("id"),
        Comparison::GtEq,
        Literal::integer(800),
    );
    let query = Query {
        predicate: Some(predicate),
        ..Query::default()
    };
    let plan = plan(&service, ScanOptions::default(), query);
    assert_eq!(plan.rows(), None);
    assert!(
        (0..3)
            .flat_map(|index| read(&service, plan.shard(index, 3)))
            .eq(800..1000)
    );
}

#[test]
fn a_session_is_read_again_by_its_id() {
    let service = Service::with_ids(10);
    let id = plan(&service, ScanOptions::default(), Query::default())
        .session_id()
        .map(str::to_owned);
    service.load("t", &[], &id_frame([99]));
    let scan = service.scan_with("t", |options| options.session_id = id);
    assert_eq!(
        ids(&scan.filter(col("id").gt(lit(7))).collect().unwrap()),
        [8, 9]
    );
}

#[test]
fn buckets_divide_a_table() {
    let service = Service::start(KEYED);
    service.load(
        "t",
        &[],
        &df!("id" => up_to(100), "word" => vec![""; 100]).unwrap(),
    );
    let halves = [0..8, 8..16].map(|buckets| {
        let scan = service.scan_with("t", |options| {
            (options.buckets, options.split_mode) = (buckets.collect(), Some(SplitMode::Bucket));
        });
        scan.collect().unwrap()
    });
    assert!(halves.iter().all(|half| half.height() > 0));
    assert_eq!(
        ids(&by_id(&halves[0].vstack(&halves[1]).unwrap())),
        up_to(100)
    );
}

#[test]
fn a_refused_split_mode_gives_way_to_the_other() {
    let service = Service::with_ids(300);
    for accepted in [emulator::SplitMode::Size, emulator::SplitMode::RowOffset] {
        service.behave(|behaviour| behaviour.split_modes = vec![accepted]);
        assert_eq!(
            ids(&service.scan("t").limit(3).collect().unwrap()),
            [0, 1, 2]
        );
        let last = service.scan("t").filter(col("id").gt(lit(298)));
        assert_eq!(ids(&last.collect().unwrap()), [299]);
    }
}

#[test]
fn skipped_rows_come_before_a_filter_and_batches_have_their_size() {
    let service = Service::with_ids(100);
    let options =
        with(|options: &mut ScanOptions| (options.skip_rows, options.batch_size) = (40, Some(7)));
    let scan = service.table("t").scan(options).wait().unwrap();
    let sizes = scan
        .read(Query::default())
        .unwrap()
        .map(|batch| batch.unwrap().num_rows());
    assert_eq!(sizes.max(), Some(7));
    let early = scan.lazy().unwrap().filter(col("id").lt(lit(42)));
    assert_eq!(ids(&early.collect().unwrap()), [40, 41]);
}

#[test]
fn a_raw_filter_skips_blocks_and_its_refusal_can_be_fatal() {
    let service = Service::with_ids(300);
    let scan = |filter_fallback| {
        let raw_filter = Some("id = 150".to_owned());
        let scan = service.scan_with("t", |options| {
            (options.raw_filter, options.filter_fallback) = (raw_filter, filter_fallback);
        });
        scan.collect()
    };
    assert_eq!(ids(&scan(false).unwrap()), Vec::from_iter(100..200));
    service.behave(|behaviour| behaviour.filtering = Filtering::Refuse);
    assert_eq!(scan(true).unwrap().height(), 300);
    assert_fails(scan(false), ErrorKind::Service, &["MethodNotAllowed"]);
}

#[test]
fn a_scan_beyond_its_byte_limit_downloads_nothing() {
    let service = Service::with_ids(1000);
    let scan = service.scan_with("t", |options| options.max_scan_bytes = Some(100));
    assert_fails(scan.collect(), ErrorKind::ScanTooLarge, &["max_scan_bytes"]);
    assert_eq!(service.calls("TableRead"), []);
}

#[test]
fn a_preview_and_a_partition_list_need_no_session() {
    let service = three_days();
    let scan = service
        .table("t")
        .scan(ScanOptions::default())
        .wait()
        .unwrap();
    let frames = scan
        .preview(2, None)
        .unwrap()
        .map(|batch| batch_to_frame(&batch.unwrap()).unwrap());
    assert!(frames.flat_map(|frame| integers(&frame, "day")).eq([1, 2]));
    let list = service.table("t").partitions().wait().unwrap();
    assert_eq!(
        integers(
            &batch_to_frame(&list.with_statistics().unwrap()).unwrap(),
            "day"
        ),
        [1, 2, 3]
    );
    assert_eq!(service.calls("TableCreateReadSession"), []);
}
