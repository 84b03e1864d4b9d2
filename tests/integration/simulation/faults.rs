//! The faults that one job meets.

use fastrand::Rng;
use polars_maxstorage::emulator::{Fault, FaultKind};

use crate::support::status;

/// The `read_timeout` of a job that meets a long stall, which lasts half as long again.
pub const SHORT_TIMEOUT_MS: u64 = 400;

#[derive(Debug)]
pub struct Weather {
    pub faults: Vec<Fault>,
    /// Whether the faults pass, and are few enough for the retry budget.
    pub is_mild: bool,
    pub has_long_stall: bool,
    pub has_outage: bool,
}

/// Up to three faults among `actions`.
pub fn draw(rng: &mut Rng, actions: &[&str], exactly_once: bool, own_address: &str) -> Weather {
    let mut weather = Weather {
        faults: Vec::new(),
        is_mild: true,
        has_long_stall: false,
        has_outage: false,
    };
    for _ in 0..rng.usize(1..=3) {
        let action = actions[rng.usize(..actions.len())];
        let is_lasting = rng.u8(..8) == 0;
        let kind = match is_lasting {
            true => lasting(rng, own_address),
            false => passing(rng, action),
        };
        let is_slow = matches!(kind, FaultKind::Stall { .. } | FaultKind::Slow { .. });
        let is_outage = !is_slow && rng.u8(..10) == 0;
        weather.is_mild &= !is_lasting && !is_outage;
        weather.has_outage |= is_outage;
        weather.has_long_stall |= matches!(kind, FaultKind::Stall { ms } if ms > SHORT_TIMEOUT_MS);

        // A refusal says that nothing happened. No client survives a service that lies about that
        // for a commit or a streamed row.
        let is_refusal = matches!(
            kind,
            FaultKind::Status { status: 400..=407 | 409..=499, .. }
                | FaultKind::Redirect { .. }
                | FaultKind::ExpireToken
                | FaultKind::TableModified
        );
        let must_be_believed = match action {
            "TableCommitWriteSession" => true,
            "TableWrite" => !actions.contains(&"TableCommitWriteSession"),
            _ => false,
        };
        let is_frequent = matches!(action, "TableRead" | "TableWrite");
        weather.faults.push(Fault {
            action: Some(action.to_owned()),
            after_effect: rng.bool() && !(is_refusal && must_be_believed),
            skip: if is_frequent || rng.u8(..4) == 0 {
                rng.u32(..3)
            } else {
                0
            },
            times: match kind {
                _ if is_outage => u32::MAX,
                FaultKind::ExpireToken | FaultKind::Stall { .. } => 1,
                _ => rng.u32(1..=2),
            },
            kind,
            ..Fault::default()
        });
        // These calls are made only after a write is left in doubt, or a write has failed.
        let cause = match action {
            "TableGetWriteStream" if exactly_once => Some(crate::support::lost_reply("TableWrite")),
            "TableAbortWriteSession" => {
                weather.is_mild = false;
                Some(crate::support::once("TableWrite", FaultKind::TableModified))
            }
            _ => None,
        };
        weather.faults.extend(cause);
    }
    weather
}

fn passing(rng: &mut Rng, action: &str) -> FaultKind {
    let gives_arrow = matches!(action, "TableRead" | "InstanceRead");
    match rng.u8(..if gives_arrow { 20 } else { 14 }) {
        0..=2 => FaultKind::Reset,
        3 if rng.bool() => FaultKind::Stall {
            ms: SHORT_TIMEOUT_MS * 3 / 2,
        },
        3 => FaultKind::Stall { ms: 20 },
        4 => FaultKind::CutBody {
            fraction: rng.f64(),
        },
        5 => FaultKind::EmptyBody,
        6 => FaultKind::Corrupt,
        7 => FaultKind::DeepNesting,
        8 => FaultKind::GatewayHtml {
            status: [200, 502, 504][rng.usize(..3)],
        },
        9 => status(429, "SlotExceeded"),
        10 => status(500, "InternalServerError"),
        11 if rng.bool() => status(503, "ServiceUnavailable"),
        11 => status(408, "RequestTimeout"),
        12 => FaultKind::ExpireToken,
        13 => FaultKind::Slow {
            bytes_per_second: 100_000,
        },
        14 => FaultKind::AbsurdLength,
        15 => FaultKind::ShortStream {
            batches: rng.usize(..3),
        },
        _ => FaultKind::CutAtMessage {
            batches: rng.usize(..3),
        },
    }
}

fn lasting(rng: &mut Rng, own_address: &str) -> FaultKind {
    match rng.u8(..5) {
        0 => FaultKind::ExpireSession,
        1 => FaultKind::TableModified,
        2 => FaultKind::Redirect {
            location: own_address.to_owned(),
        },
        3 => status(403, "NoPermission"),
        _ => status(400, "InvalidArgument"),
    }
}
