//! Random queries over random tables give what Polars gives for the same table in memory.

use std::cell::Cell;

use polars::prelude::*;
use polars_maxstorage::emulator::Filtering;
use polars_maxstorage::{FrameQuery, ScanOptions, Slice, scan_maxstorage_batches};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const TABLES: u32 = 40;
const QUERIES_PER_TABLE: usize = 6;
/// The values that each column draws from. They are few, so that filters meet them.
const POOL: usize = 8;
const DATA_COLUMNS: usize = 11;
const DEFINITION: &str = "(big BIGINT, tiny TINYINT, dbl DOUBLE, flt FLOAT, amount DECIMAL(12,2), \
    flag BOOLEAN, word STRING, code CHAR(3), day DATE, moment DATETIME, wall TIMESTAMP_NTZ) \
    PARTITIONED BY (ds STRING, hh BIGINT)";

fn pools() -> DataFrame {
    let floats = [
        f64::NAN,
        f64::NEG_INFINITY,
        -0.0,
        0.0,
        0.1,
        1.5,
        1e30,
        f64::INFINITY,
    ];
    let day = 86_400_000i64;
    let times = [-day - 1, -1, 0, 1, 999, day * 2 / 3, day, 20_000 * day + 1];
    let zone = TimeZone::opt_try_new(Some("Asia/Shanghai")).unwrap();
    let cents = [-99_999, -1, 0, 1, 100, 150, 151, 999_999_999_999];
    df!(
        "big" => [-i64::MAX, -1, 0, 1, 2, 7, (1 << 53) + 1, i64::MAX],
        "tiny" => [i8::MIN, -1, 0, 1, 2, 3, 100, i8::MAX],
        "dbl" => floats,
        "flt" => floats.map(|value| value as f32),
        "amount" => Int128Chunked::from_slice("".into(), &cents).into_decimal_unchecked(12, 2).into_series(),
        "flag" => [true, false, true, false, true, false, true, false],
        "word" => ["", "a", "a ", "ab", "it's", "back\\slash", "杭州", "a\u{10FFFF}"],
        "code" => ["", "a", "ab", "abc", "b", " b", "B", "杭"],
        "day" => Series::new("".into(), [-719_162, -1, 0, 1, 2, 19_999, 20_000, 2_932_896]).cast(&DataType::Date).unwrap(),
        "moment" => Series::new("".into(), times).into_datetime(TimeUnit::Milliseconds, zone),
        "wall" => Series::new("".into(), times.map(|ms| ms * 1_000_001)).into_datetime(TimeUnit::Nanoseconds, None),
        "ds" => ["a", "b", "c", "a", "b", "c", "ab", "z"],
        "hh" => [1i64, 2, 10, 1, 2, 10, 0, 11],
    )
    .unwrap()
}

/// For each partition, its place in the pools of `ds` and `hh`, and that of each of its cells.
type Contents = Vec<(usize, usize, Vec<Vec<Option<IdxSize>>>)>;

fn contents() -> impl Strategy<Value = Contents> {
    let cell = option::weighted(0.85, 0..POOL as IdxSize);
    vec(
        (0..3usize, 0..3usize, vec(vec(cell, DATA_COLUMNS), 0..16)),
        1..6,
    )
}

fn pick(pool: &Column, places: impl Iterator<Item = Option<IdxSize>>) -> Column {
    pool.take(&places.collect()).unwrap()
}

fn fill(service: &Service, pools: &DataFrame, contents: &Contents) {
    service
        .execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t {DEFINITION}"
        ))
        .unwrap();
    for (ds, hh, rows) in contents {
        let column = |at: usize| pick(&pools[at], rows.iter().map(|row| row[at]));
        let frame = DataFrame::new(rows.len(), (0..DATA_COLUMNS).map(column).collect()).unwrap();
        let (ds, hh) = (
            &texts(pools, "ds")[*ds],
            integers(pools, "hh")[*hh].to_string(),
        );
        service.load("t", &[("ds", ds), ("hh", &hh)], &frame);
    }
}

fn compare(operator: usize, left: Expr, right: Expr) -> Expr {
    use Operator::*;
    let operators = [Eq, NotEq, Lt, LtEq, Gt, GtEq, EqValidity, NotEqValidity];
    binary_expr(left, operators[operator], right)
}

fn leaf() -> impl Strategy<Value = Expr> {
    let pools = pools();
    let members = vec(option::weighted(0.85, 0..POOL as IdxSize), 0..4);
    let choices = (
        prop_oneof![3 => 0..DATA_COLUMNS, 1 => DATA_COLUMNS..pools.width()],
        0..12u8,
        0..8usize,
        [0..POOL, 0..POOL],
        members,
    );
    choices.prop_map(move |(at, form, operator, [first, second], members)| {
        let pool = &pools[at];
        let (column, dtype) = (col(pool.name().clone()), pool.dtype());
        let value = |at| {
            lit(Scalar::new(
                dtype.clone(),
                pool.get(at).unwrap().into_static(),
            ))
        };
        let is_number = dtype.is_primitive_numeric() || dtype.is_decimal();
        match form {
            0 => column.is_null(),
            1 => column.is_not_null(),
            2 | 3 => {
                let members = pick(pool, members.into_iter()).take_materialized_series();
                column.is_in(one_of(members), operator < 2)
            }
            4 => {
                use ClosedInterval::{Both, Left, Right};
                let closed = [Both, Left, Right, ClosedInterval::None][operator % 4];
                column.is_between(value(first.min(second)), value(first.max(second)), closed)
            }
            5 => compare(operator, value(first), column),
            6 | 7 if dtype.is_string() => column.str().starts_with(value(first)),
            6 | 7 if dtype.is_bool() => column,
            6 if is_number => compare(operator, column, lit(first as f64 / 2.0 - 0.5)),
            7 if is_number => compare(operator, column, lit([-300, 0, 1, 300][first % 4])),
            8 if is_number => compare(
                operator,
                column.cast(DataType::Int32),
                lit(first as i32 - 2),
            ),
            6 | 7 if dtype.is_temporal() => {
                let day = lit(Scalar::new(
                    DataType::Date,
                    AnyValue::Date(first as i32 - 3),
                ));
                compare(operator, column.cast(DataType::Date), day)
            }
            _ => compare(operator, column, value(first)),
        }
    })
}

#[derive(Clone, Debug)]
struct Question {
    filter: Option<Expr>,
    columns: Vec<String>,
    slice: Option<(i64, IdxSize)>,
    slices_first: bool,
}

fn question() -> impl Strategy<Value = Question> {
    let filter = leaf().prop_recursive(3, 6, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(left, right)| left.and(right)),
            (inner.clone(), inner.clone()).prop_map(|(left, right)| left.or(right)),
            inner.prop_map(Expr::not),
        ]
    });
    let names: Vec<String> = pools()
        .columns()
        .iter()
        .map(|c| c.name().to_string())
        .collect();
    let slice = (prop_oneof![Just(0), -40..40i64], 0..30 as IdxSize);
    let parts = (
        option::weighted(0.9, filter),
        subsequence(names, 1..5).prop_shuffle(),
        option::weighted(0.3, slice),
        any::<bool>(),
    );
    parts.prop_map(|(filter, columns, slice, slices_first)| Question {
        filter,
        columns,
        slice,
        slices_first,
    })
}

impl Question {
    fn ask(&self, frame: LazyFrame, slices_first: bool) -> PolarsResult<DataFrame> {
        let slice = |frame: LazyFrame| self.slice.iter().fold(frame, |f, (at, n)| f.slice(*at, *n));
        let filter = |frame| self.filter.iter().cloned().fold(frame, LazyFrame::filter);
        let rows = if slices_first {
            filter(slice(frame))
        } else {
            slice(filter(frame))
        };
        rows.select(Vec::from_iter(self.columns.iter().map(col)))
            .collect()
    }

    fn iterate(&self, service: &Service, options: ScanOptions, empty: DataFrame) -> DataFrame {
        let query = FrameQuery {
            columns: Some(self.columns.clone()),
            slice: self.slice.map(|(offset, rows)| Slice {
                offset,
                length: Some(rows.into()),
            }),
            filter: self.filter.clone(),
        };
        let frames = scan_maxstorage_batches(&service.client, "t", options, query).unwrap();
        frames.fold(empty, |whole, frame| whole.vstack(&frame.unwrap()).unwrap())
    }
}

/// How many queries sent a filter, named partitions, and downloaded fewer rows for their filter.
#[derive(Clone, Copy, Debug, Default)]
struct Pushed {
    filters: usize,
    partitions: usize,
    savings: usize,
}

/// What was pushed by lazy frames, and by the iterator.
fn agree(filtering: Filtering, seed: u64) -> [Pushed; 2] {
    let (service, pools) = (Service::start(""), pools());
    service.behave(|behaviour| (behaviour.filtering, behaviour.block_rows) = (filtering, 3));
    let pushed = [(); 2].map(|()| Cell::new(Pushed::default()));
    let tally = |front: usize, height: usize| {
        let (mut counts, sessions) = (pushed[front].get(), service.calls("TableCreateReadSession"));
        let filtered = sessions
            .iter()
            .any(|session| session.body["FilterPredicate"] != "");
        let pruned = service.asked("RequiredPartitions").get(0).is_some();
        counts.filters += usize::from(filtered);
        counts.partitions += usize::from(pruned);
        counts.savings +=
            usize::from(filtered && !pruned && service.rows_downloaded() < height as u64);
        pushed[front].set(counts);
        service.clear_requests();
    };
    let mut runner = TestRunner::new(Config {
        cases: TABLES,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    });
    let cases = (
        contents(),
        vec(question(), QUERIES_PER_TABLE),
        select(&[5, 1000][..]),
    );
    let outcome = runner.run(&cases, |(contents, questions, split_rows)| {
        fill(&service, &pools, &contents);
        let options = with(|options: &mut ScanOptions| options.split_rows = Some(split_rows));
        let scan = service.scan_with("t", |defaults| *defaults = options.clone());
        let whole = scan.clone().collect().unwrap();
        assert_eq!(
            whole.height(),
            contents.iter().map(|part| part.2.len()).sum::<usize>()
        );
        service.clear_requests();
        for question in questions {
            let check = |actual: DataFrame, expected: DataFrame| {
                let agrees =
                    actual.schema() == expected.schema() && actual.equals_missing(&expected);
                assert!(agrees, "{question:?} gives {actual} and not {expected}");
            };
            let in_memory =
                |slices_first| question.ask(whole.clone().lazy(), slices_first).unwrap();
            let lazy = question.ask(scan.clone(), question.slices_first).unwrap();
            check(lazy, in_memory(question.slices_first));
            tally(0, whole.height());
            let expected = in_memory(true);
            check(
                question.iterate(&service, options.clone(), expected.clear()),
                expected,
            );
            tally(1, whole.height());
        }
        Ok(())
    });
    if let Err(
        proptest::test_runner::TestError::Fail(reason, _)
        | proptest::test_runner::TestError::Abort(reason),
    ) = outcome
    {
        panic!("{reason}");
    }
    let pushed = pushed.map(Cell::into_inner);
    assert!(
        pushed
            .iter()
            .all(|counts| counts.filters > 40 && counts.partitions > 2),
        "{pushed:?}"
    );
    pushed
}

#[test]
fn with_a_service_that_filters_exactly() {
    let pushed = agree(Filtering::Exact, 1);
    assert!(
        pushed.iter().all(|counts| counts.savings > 30),
        "{pushed:?}"
    );
}

#[test]
fn with_a_service_that_skips_blocks() {
    let pushed = agree(Filtering::Blocks, 2);
    assert!(
        pushed.iter().all(|counts| counts.savings > 15),
        "{pushed:?}"
    );
}

#[test]
fn with_a_service_that_refuses_filters() {
    let pushed = agree(Filtering::Refuse, 3);
    assert!(
        pushed.iter().all(|counts| counts.savings == 0),
        "{pushed:?}"
    );
}
