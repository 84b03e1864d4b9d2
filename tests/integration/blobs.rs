//! BLOB columns: bytes in, references out, and bytes again on request.

use polars::prelude::*;
use polars_maxstorage::emulator::FaultKind;
use polars_maxstorage::{ErrorKind, SinkOptions, WriteMode, fetch_blobs};

use crate::support::*;

fn photos() -> DataFrame {
    let images = [
        Some(vec![1u8; 10_000]),
        None,
        Some(vec![]),
        Some(vec![0xff, 0]),
        Some(vec![4]),
    ];
    df!("id" => up_to(5), "image" => images, "ds" => ["a", "b", "a", "b", "c"]).unwrap()
}

fn with_blob_column(column_type: &str, mut options: SinkOptions) -> SinkOptions {
    options.create_if_not_exists = true;
    options
        .table_options
        .column_types
        .insert("image".into(), column_type.into());
    options
}

fn fetched(service: &Service, references: LazyFrame) -> PolarsResult<DataFrame> {
    references
        .with_column(fetch_blobs(&service.client, col("image")))
        .collect()
}

#[test]
fn blobs_round_trip_on_plain_partitioned_and_key_tables() {
    let by_day = SinkOptions {
        partition_by: vec!["ds".into()],
        ..append()
    };
    let keyed = |options| SinkOptions {
        mode: WriteMode::Upsert,
        primary_key: vec!["id".into()],
        ..options
    };
    let overwritten = SinkOptions {
        partition_by: vec!["ds".into()],
        ..crate::writing::dynamic_overwrite()
    };
    for options in [
        append(),
        keyed(append()),
        keyed(by_day.clone()),
        by_day,
        overwritten,
    ] {
        let service = Service::start("");
        service
            .sink(&photos(), "t", with_blob_column("blob", options))
            .unwrap();
        assert_eq!(service.calls("BlobRead"), []);
        assert_same(
            &by_id(&fetched(&service, service.scan("t")).unwrap()),
            &photos(),
        );
    }
}

#[test]
fn only_the_blobs_of_surviving_rows_are_fetched() {
    let service = Service::start("");
    service
        .sink(&photos(), "t", with_blob_column("blob", append()))
        .unwrap();
    let query = service
        .scan("t")
        .with_column(fetch_blobs(&service.client, col("image")));
    let row = |id: i64| {
        query
            .clone()
            .filter(col("id").eq(lit(id)))
            .collect()
            .unwrap()
    };
    assert_same(&row(3), &photos().slice(3, 1));
    assert_same(&row(1), &photos().slice(1, 1));
    assert_same(&row(9), &photos().clear());
    let reads = service.calls("BlobRead");
    assert!(reads.len() == 1 && reads[0].body["BlobReferences"].get(1).is_none());
}

#[test]
fn blobs_inside_lists_structs_and_maps_round_trip() {
    let entry = as_struct(vec![col("id").alias("key"), col("image").alias("value")]);
    let member = |nested: Expr| nested.struct_().field_by_name("value");
    let flat = || {
        col("image").explode(ExplodeOptions {
            empty_as_null: true,
            keep_nulls: true,
        })
    };
    for (column_type, nested, references) in [
        ("array<blob>", col("image").implode(true), flat()),
        (
            "struct<key:bigint,value:blob>",
            entry.clone(),
            member(col("image")),
        ),
        ("map<bigint,blob>", entry.implode(true), member(flat())),
    ] {
        let service = Service::start("");
        let frame = photos().lazy().select([nested.alias("image")]);
        service
            .sink(&frame, "t", with_blob_column(column_type, append()))
            .unwrap();
        let bytes = fetched(
            &service,
            service.scan("t").select([references.alias("image")]),
        );
        assert_same(&bytes.unwrap(), &photos().select(["image"]).unwrap());
    }
}

#[test]
fn a_damaged_blob_is_fetched_again_or_reported() {
    let service = Service::start("");
    service.inject(lost_reply("TableWriteBlob"));
    service
        .sink(&photos(), "t", with_blob_column("blob", append()))
        .unwrap();
    for kind in [FaultKind::Corrupt, FaultKind::EmptyBody] {
        service.inject(once("BlobRead", kind));
        assert_same(
            &fetched(&service, service.scan("t").limit(1)).unwrap(),
            &photos().slice(0, 1),
        );
    }
    assert_eq!(service.faults_struck(), 3);
    service.inject(always("BlobRead", FaultKind::Corrupt));
    assert_fails(
        fetched(&service, service.scan("t")),
        ErrorKind::Protocol,
        &["checksum"],
    );
}
