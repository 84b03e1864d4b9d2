//! Incremental reads of Delta tables.

use polars::prelude::*;
use polars_maxstorage::{Changes, WriteMode};

use crate::support::*;
use crate::writing::KEYED;

#[test]
fn a_window_of_versions_gives_its_changes_alone() {
    let service = Service::start(KEYED);
    let upsert = |ids: [i64; 2], word: &str| {
        let frame = df!("id" => ids, "word" => [word; 2]).unwrap();
        service.sink(&frame, "t", mode(WriteMode::Upsert)).unwrap();
    };
    let version = || service.table("t").latest_version().wait().ok();
    upsert([1, 2], "old");
    let from = version();
    upsert([2, 3], "new");
    service
        .sink(&id_frame([1]), "t", mode(WriteMode::Delete))
        .unwrap();
    let to = version();
    upsert([3, 4], "later");

    let changes = |changes, filter: Expr| {
        let scan = service.scan_with("t", |options| {
            options.changes = Some(changes);
            (options.from_version_exclusive, options.to_version_inclusive) = (from, to);
        });
        let frame = scan
            .filter(filter)
            .sort(["id", "_change_type"], Default::default())
            .collect()
            .unwrap();
        assert_eq!(frame["_change_time"].null_count(), 0);
        let pairs = ids(&frame).into_iter().zip(texts(&frame, "_change_type"));
        Vec::from_iter(pairs.map(|(id, change)| format!("{change} {id}")))
    };
    assert_eq!(
        changes(Changes::Append, lit(true)),
        ["update 2", "insert 3"]
    );
    assert_eq!(
        changes(Changes::Cdc, lit(true)),
        ["delete 1", "update_after 2", "update_before 2", "insert 3"]
    );
    assert_eq!(
        changes(Changes::Cdc, col("_change_type").eq(lit("delete"))),
        ["delete 1"]
    );
    assert_eq!(
        texts(&by_id(&service.read("t")), "word"),
        ["new", "later", "later"]
    );
}

#[test]
fn a_window_of_time_gives_the_changes_in_it() {
    let service = Service::start(KEYED);
    service.load("t", &[], &df!("id" => [1i64], "word" => ["a"]).unwrap());
    for (from, rows) in [("2001-01-01 00:00:00", 1), ("2201-01-01T00:00:00+01:00", 0)] {
        let scan = service.scan_with("t", |options| {
            options.changes = Some(Changes::Append);
            options.from_timestamp_exclusive = Some(from.into());
        });
        assert_eq!(scan.collect().unwrap().height(), rows);
    }
}
