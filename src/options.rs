//! Options that scans and sinks share.

/// Declares an option whose values are words, read in any letter case.
macro_rules! word_option {
    ($(#[$meta:meta])* $name:ident as $label:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl TryFrom<String> for $name {
            type Error = $crate::Error;

            fn try_from(text: String) -> $crate::Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::Error::argument(format!(
                        "{} must be one of {:?}, not {text:?}", $label, [$($word),+]
                    ))),
                }
            }
        }
    };
}
pub(crate) use word_option;

word_option! {
    /// How table data is compressed on the wire.
    Compression as "compression" {
        /// The fewest bytes.
        Zstd = "zstd",
        /// Less CPU time, more bytes.
        Lz4 = "lz4",
        /// For links that are faster than a codec.
        Uncompressed = "uncompressed",
    }
}

word_option! {
    /// The resolution at which `TIMESTAMP`, `TIMESTAMP_NTZ` and intervals are read.
    #[derive(Default)]
    TimeUnit as "time_unit" {
        /// Every digit, for the years 1677 to 2262.
        #[default]
        Nanoseconds = "ns",
        /// Every year, without the last three digits.
        Microseconds = "us",
        /// Every year, without the last six digits.
        Milliseconds = "ms",
    }
}

impl From<TimeUnit> for arrow::datatypes::TimeUnit {
    fn from(unit: TimeUnit) -> Self {
        match unit {
            TimeUnit::Nanoseconds => Self::Nanosecond,
            TimeUnit::Microseconds => Self::Microsecond,
            TimeUnit::Milliseconds => Self::Millisecond,
        }
    }
}

/// Refuses a number outside `range`, by the option's name.
pub(crate) fn check_range<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: Option<T>,
    range: std::ops::RangeInclusive<T>,
) -> crate::Result<()> {
    match value {
        Some(value) if !range.contains(&value) => Err(crate::Error::argument(format!(
            "{name} must be between {} and {}, not {value}",
            range.start(),
            range.end()
        ))),
        _ => Ok(()),
    }
}

/// Text without the spaces and one pair of quotes that people put around it.
pub(crate) fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"', '`']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

/// MaxCompute compares names without regard to letter case.
pub(crate) fn same_name(left: &str, right: &str) -> bool {
    let lower = |name| str::chars(name).flat_map(char::to_lowercase);
    lower(left).eq(lower(right))
}
