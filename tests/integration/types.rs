//! Every type reads and writes exactly, or fails clearly.

use polars::prelude::*;
use polars_maxstorage::emulator::{Filtering, TimestampLayout};
use polars_maxstorage::{ErrorKind, SinkOptions, TimeUnit as Unit};

use crate::support::*;

fn series<T, P: ?Sized>(values: T) -> Series
where
    Series: NamedFrom<T, P>,
{
    Series::new("x".into(), values)
}

fn shanghai() -> Option<TimeZone> {
    TimeZone::opt_try_new(Some("Asia/Shanghai")).unwrap()
}

fn words() -> Series {
    series([
        Some("a"),
        None,
        Some(""),
        Some("杭州"),
        Some("longer than an inline view"),
    ])
}

/// Five values of each flat type, the second of them null.
fn flat_types() -> Vec<(&'static str, Series)> {
    fn five<T: Copy>([a, b, c, d]: [T; 4]) -> Vec<Option<T>> {
        vec![Some(a), None, Some(b), Some(c), Some(d)]
    }
    let decimal = |digits: i128, precision, scale| {
        let values = Int128Chunked::from_iter(five([-digits, 0, 1, digits]));
        values
            .into_decimal_unchecked(precision, scale)
            .into_series()
    };
    let nanos = series(five([-1, 0, 1_500, 9_000_000_000_000_000_001i64]));
    let millis = series(five([-1, 0, 1, 253_402_271_999_999i64]));
    vec![
        ("BOOLEAN", series(five([true, false, false, true]))),
        ("TINYINT", series(five([i8::MIN, 0, 1, i8::MAX]))),
        ("SMALLINT", series(five([i16::MIN, 0, 1, i16::MAX]))),
        ("INT", series(five([i32::MIN, 0, 1, i32::MAX]))),
        ("BIGINT", series(five([-i64::MAX, 0, 1, i64::MAX]))),
        (
            "FLOAT",
            series(five([f32::NAN, 0.1, f32::MIN, f32::INFINITY])),
        ),
        (
            "DOUBLE",
            series(five([f64::NAN, 0.1, f64::MIN, f64::INFINITY])),
        ),
        ("DECIMAL(5,0)", decimal(99_999, 5, 0)),
        ("DECIMAL(38,18)", decimal(10i128.pow(38) - 1, 38, 18)),
        ("STRING", words()),
        ("VARCHAR(30)", words()),
        ("CHAR(30)", words()),
        (
            "BINARY",
            series(five([&b"\xff\0"[..], b"", b"a", &[7; 40]])),
        ),
        (
            "DATE",
            series(five([-719_162, 0, 1, 2_932_896]))
                .cast(&DataType::Date)
                .unwrap(),
        ),
        (
            "DATETIME",
            millis.into_datetime(TimeUnit::Milliseconds, shanghai()),
        ),
        (
            "TIMESTAMP",
            nanos
                .clone()
                .into_datetime(TimeUnit::Nanoseconds, shanghai()),
        ),
        (
            "TIMESTAMP_NTZ",
            nanos.clone().into_datetime(TimeUnit::Nanoseconds, None),
        ),
        (
            "INTERVAL_DAY_TIME",
            nanos.into_duration(TimeUnit::Nanoseconds),
        ),
    ]
}

/// Five lists, the second null and the third empty.
fn list_of(values: &Series) -> Series {
    let lists = [
        values.slice(0, 3),
        values.clone(),
        values.clear(),
        values.slice(1, 1),
        values.slice(2, 3),
    ];
    with_second_null(&series(lists))
}

fn struct_of(members: &[(&str, &Series)]) -> Series {
    let named = |(name, values): &(&str, &Series)| (*values).clone().with_name((*name).into());
    let members: Vec<Series> = members.iter().map(named).collect();
    StructChunked::from_series("x".into(), 5, members.iter())
        .unwrap()
        .into_series()
}

fn with_second_null(values: &Series) -> Series {
    values
        .take(&IdxCa::from_iter([
            Some(0),
            None,
            Some(2),
            Some(3),
            Some(4),
        ]))
        .unwrap()
}

fn nested_types() -> Vec<(String, Series)> {
    let (keys, mut types) = (series([1i64, 2, 3, 4, 5]), Vec::new());
    for (name, values) in flat_types() {
        let list = list_of(&values);
        let record = with_second_null(&struct_of(&[
            ("a", &values.reverse()),
            ("b", &list.reverse()),
        ]));
        let map = list_of(&struct_of(&[("key", &keys), ("value", &values)]));
        types.extend([
            (
                format!("ARRAY<STRUCT<a:{name},b:ARRAY<{name}>>>"),
                list_of(&record),
            ),
            (format!("STRUCT<a:{name},b:ARRAY<{name}>>"), record),
            (format!("ARRAY<ARRAY<{name}>>"), list_of(&list)),
            (format!("MAP<BIGINT,{name}>"), map),
            (name.to_owned(), values),
        ]);
    }
    let pairs = series([0.5f32, 1.5, 2.5, 3.5, 4.5].map(|value| series([value, -value])));
    let vectors = pairs
        .cast(&DataType::Array(DataType::Float32.into(), 2))
        .unwrap();
    types.push(("VECTOR(FLOAT,2)".into(), with_second_null(&vectors)));
    types
}

fn frame_of(columns: impl IntoIterator<Item = Series>) -> DataFrame {
    let named = |(at, values): (usize, Series)| values.with_name(format!("c{at}").into()).into();
    DataFrame::new(5, columns.into_iter().enumerate().map(named).collect()).unwrap()
}

/// A table `t` with a column of every type.
fn table_of_all_types() -> (Service, DataFrame) {
    let (names, columns): (Vec<_>, Vec<_>) = nested_types().into_iter().unzip();
    let names: Vec<String> = names
        .iter()
        .enumerate()
        .map(|(at, name)| format!("c{at} {name}"))
        .collect();
    (
        Service::start(&format!("CREATE TABLE t ({})", names.join(", "))),
        frame_of(columns),
    )
}

#[track_caller]
fn assert_same_columns(actual: &DataFrame, expected: &DataFrame) {
    assert_eq!(actual.shape(), expected.shape());
    for (actual, expected) in actual.columns().iter().zip(expected.columns()) {
        assert_same(&actual.clone().into_frame(), &expected.clone().into_frame());
    }
}

fn overwrite() -> SinkOptions {
    mode(polars_maxstorage::WriteMode::Overwrite)
}

#[test]
fn every_type_round_trips_whole_sliced_and_in_chunks() {
    let (service, frame) = table_of_all_types();
    let chunks = frame
        .slice(3, 2)
        .vstack(&frame)
        .unwrap()
        .vstack(&frame.slice(1, 3))
        .unwrap();
    for frame in [
        frame.slice(1, 3),
        frame.slice(3, 2),
        frame.clear(),
        chunks,
        frame,
    ] {
        service.sink(&frame, "t", overwrite()).unwrap();
        assert_same_columns(&service.read("t"), &frame);
        service
            .sink(&frame.clone().lazy(), "t", overwrite())
            .unwrap();
        assert_same_columns(&service.read("t"), &frame);
    }
}

#[test]
fn every_type_survives_slices_filters_and_a_copy() {
    let (service, frame) = table_of_all_types();
    service.sink(&frame, "t", append()).unwrap();
    let options = with(|options: &mut polars_maxstorage::ScanOptions| {
        (options.split_mode, options.skip_rows) = (Some(polars_maxstorage::SplitMode::Size), 1);
    });
    let tail = service.scan_with("t", |defaults| *defaults = options);
    assert_same_columns(&tail.clone().collect().unwrap(), &frame.slice(1, 4));
    service
        .sink(&tail.filter(col("c4").is_not_null()), "t", overwrite())
        .unwrap();
    assert_same_columns(&service.read("t"), &frame.slice(2, 3));
}

#[test]
fn a_table_made_from_a_frame_holds_its_types() {
    let service = Service::start("");
    let columns = nested_types().into_iter().map(|(_, values)| values);
    let frame = frame_of(columns.filter(|values| !values.dtype().is_array()));
    service.sink(&frame, "t", create()).unwrap();
    assert_same_columns(&service.read("t"), &frame);
}

#[test]
fn columns_of_the_null_type_fit_every_type() {
    let (service, frame) = table_of_all_types();
    let nulls = frame_of((0..frame.width()).map(|_| Series::new_null("x".into(), 5)));
    service.sink(&nulls, "t", append()).unwrap();
    assert_same_columns(&service.read("t"), &DataFrame::full_null(frame.schema(), 5));
}

#[test]
fn the_null_type_fits_inside_lists_and_structs() {
    let service = Service::start("CREATE TABLE t (c0 ARRAY<BIGINT>, c1 STRUCT<a:BIGINT>)");
    let nest = |values: Series| frame_of([list_of(&values), struct_of(&[("a", &values)])]);
    service
        .sink(&nest(Series::new_null("x".into(), 5)), "t", append())
        .unwrap();
    let expected = nest(Series::full_null("x".into(), 5, &DataType::Int64));
    assert_same_columns(&service.read("t"), &expected);
}

#[test]
fn categories_are_written_as_text_and_null_stays_apart_from_empty() {
    let members = ["杭州", "", "unused", "a", "longer than an inline view"];
    let as_enum = DataType::from_frozen_categories(FrozenCategories::new(members).unwrap());
    let shapes =
        |values: Series| frame_of([list_of(&values), struct_of(&[("a", &values)]), values]);
    for dtype in [DataType::from_categories(Categories::global()), as_enum] {
        let (service, frame) = (Service::start(""), shapes(words().cast(&dtype).unwrap()));
        service.sink(&frame, "t", create()).unwrap();
        service
            .sink(&frame.slice(1, 3).lazy(), "t", append())
            .unwrap();
        let expected = shapes(words());
        assert_same_columns(
            &service.read("t"),
            &expected.vstack(&expected.slice(1, 3)).unwrap(),
        );
        let overridden = service.scan_with("t", |options| {
            options.schema_overrides = vec![("C2".into(), dtype.clone())];
        });
        assert_eq!(overridden.collect().unwrap()["c2"].dtype(), &dtype);
    }
}

#[test]
fn lossless_conversions_are_made_and_lossy_ones_refused() {
    let service =
        Service::start("CREATE TABLE t (id BIGINT NOT NULL, small TINYINT, code VARCHAR(2))");
    let sink = |frame: PolarsResult<DataFrame>| service.sink(&frame.unwrap(), "t", append());
    sink(df!("CODE" => ["杭州"], "Small" => [127i64], "id" => [7u64])).unwrap();
    for (frame, column) in [
        (
            df!("id" => [1, u64::MAX], "small" => [1, 1], "code" => ["", ""]),
            "id",
        ),
        (
            df!("id" => [Some(1), None], "small" => [1, 1], "code" => ["", ""]),
            "id",
        ),
        (
            df!("id" => [1, 2], "small" => [1, 128], "code" => ["", ""]),
            "small",
        ),
        (
            df!("id" => [1, 2], "small" => [1, 1], "code" => ["", "abc"]),
            "code",
        ),
    ] {
        assert_fails(
            sink(frame),
            ErrorKind::InvalidValue,
            &[column, "row 1", "Nothing was committed"],
        );
    }
    let wrong = sink(df!("id" => ["text"], "code" => ["a"], "spare" => [1]));
    assert_fails(wrong, ErrorKind::SchemaMismatch, &["id", "small", "spare"]);
    assert_eq!(service.stored_ids("t"), [7]);
}

#[test]
fn a_polars_type_without_a_counterpart_is_refused_by_name() {
    let service = Service::start("");
    let wide = Int128Chunked::from_slice("huge".into(), &[1]).into_series();
    assert_fails(
        service.sink(&wide.into_frame(), "t", create()),
        ErrorKind::SchemaMismatch,
        &["huge"],
    );
}

#[test]
fn text_that_is_not_utf8_can_be_read_as_bytes() {
    let service = Service::start("CREATE TABLE t (raw STRING)");
    let frame = df!("raw" => [&b"\xff\xfe"[..]]).unwrap();
    service.load("t", &[], &frame);
    assert_fails(
        service.scan("t").collect(),
        ErrorKind::InvalidValue,
        &["raw", "schema_overrides"],
    );
    let bytes = service.scan_with("t", |options| {
        options.schema_overrides = vec![("raw".into(), DataType::Binary)];
    });
    assert_same(&bytes.collect().unwrap(), &frame);
}

fn instants(counts: &[Option<i64>], unit: TimeUnit) -> DataFrame {
    series(counts).into_datetime(unit, shanghai()).into_frame()
}

#[test]
fn a_filter_in_microseconds_finds_a_value_stored_in_nanoseconds() {
    let service = Service::start("CREATE TABLE t (x TIMESTAMP)");
    service.behave(|behaviour| behaviour.filtering = Filtering::Exact);
    service.load(
        "t",
        &[],
        &instants(&[Some(1_500), Some(2_000)], TimeUnit::Nanoseconds),
    );
    let expected = instants(&[Some(1)], TimeUnit::Microseconds);
    let value = Scalar::new(
        expected["x"].dtype().clone(),
        expected["x"].get(0).unwrap().into_static(),
    );
    let scan = service.scan_with("t", |options| options.time_unit = Unit::Microseconds);
    assert_same(
        &scan.filter(col("x").eq(lit(value))).collect().unwrap(),
        &expected,
    );
}

#[test]
fn timestamps_are_read_from_seconds_and_nanos_but_from_no_other_struct() {
    let service = Service::start("CREATE TABLE t (x TIMESTAMP)");
    let frame = instants(&[Some(86_400_000_000_005), None], TimeUnit::Nanoseconds);
    service.load("t", &[], &frame);
    service.behave(|behaviour| behaviour.timestamp_layout = TimestampLayout::Struct);
    assert_same(&service.read("t"), &frame);
    service.behave(|behaviour| behaviour.timestamp_layout = TimestampLayout::Unknown);
    assert_fails(
        service.scan("t").collect(),
        ErrorKind::Unsupported,
        &["layout"],
    );
}

#[test]
fn a_year_beyond_nanoseconds_is_an_error_and_never_a_wrong_date() {
    let service = Service::start("CREATE TABLE t (x TIMESTAMP)");
    let frame = instants(
        &[Some(0), Some(253_402_214_400_000_000)],
        TimeUnit::Microseconds,
    );
    service.load("t", &[], &frame);
    assert_fails(
        service.scan("t").collect(),
        ErrorKind::InvalidValue,
        &["time_unit"],
    );
    let scan = service.scan_with("t", |options| options.time_unit = Unit::Microseconds);
    assert_same(&scan.collect().unwrap(), &frame);
    assert_fails(
        service.sink(&frame, "t", append()),
        ErrorKind::InvalidValue,
        &["row 1"],
    );
}

#[test]
fn the_zone_of_the_machine_plays_no_part() {
    in_own_process("TZ", &["UTC", "America/Denver"], || {
        let service =
            Service::start("CREATE TABLE t (day DATE, wall TIMESTAMP_NTZ, moment DATETIME)");
        let naive = |unit| series([0i64]).into_datetime(unit, None);
        let frame = df!(
            "day" => series([0]).cast(&DataType::Date).unwrap(),
            "wall" => naive(TimeUnit::Nanoseconds),
            "moment" => naive(TimeUnit::Milliseconds),
        );
        service.sink(&frame.unwrap(), "t", append()).unwrap();
        for frame in [service.read("t"), service.stored("t")] {
            let counts = ["day", "wall", "moment"].map(|name| integers(&frame, name)[0]);
            assert_eq!(counts, [0, 0, -8 * 3_600_000]);
        }
    });
}
