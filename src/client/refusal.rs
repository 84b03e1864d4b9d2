//! Turns a failed exchange into an error that names its cause and remedy.

use reqwest::Url;
use serde::Deserialize;

use crate::error::{Error, ErrorKind};

const LONGEST_MESSAGE: usize = 2000;
pub(super) const EXPIRED_CREDENTIALS: &str = "AuthenticationRequestExpired";

const KINDS: [(ErrorKind, &[&str]); 7] = [
    (
        ErrorKind::SessionExpired,
        &["NoSuchSession", "SessionExpired"],
    ),
    (
        ErrorKind::NotFound,
        &[
            "NoSuchTable",
            "NoSuchPartition",
            "NoSuchProject",
            "NoSuchSchema",
            "ODPS-0130131",
        ],
    ),
    (ErrorKind::Configuration, &["QuotaNotExist"]),
    (
        ErrorKind::Authentication,
        &[
            "Unauthorized",
            "SignatureNotMatch",
            "RequestTimeTooSkewed",
            EXPIRED_CREDENTIALS,
        ],
    ),
    (
        ErrorKind::PermissionDenied,
        &["NoPermission", "ODPS-0130013"],
    ),
    (
        ErrorKind::TableChanged,
        &["TableModified", "SchemaModified", "ODPS-0110141"],
    ),
    (
        ErrorKind::Throttled,
        &[
            "SlotExceeded",
            "QPSExceeded",
            "FlowExceeded",
            "ODPS-0110054",
            "ODPS-0110064",
        ],
    ),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorBody {
    code: Option<String>,
    message: Option<String>,
    request_id: Option<String>,
}

impl ErrorBody {
    fn parse(body: &str) -> Self {
        (serde_json::from_str(body).ok())
            .or_else(|| quick_xml::de::from_str(body).ok())
            .unwrap_or_default()
    }
}

/// The status, code and message with which another service of Alibaba's has refused.
pub(super) fn summary(status: u16, body: &[u8]) -> String {
    let parsed = ErrorBody::parse(&String::from_utf8_lossy(body));
    let details = parsed.code.into_iter().chain(parsed.message);
    details.fold(format!("HTTP {status}"), |text, detail| {
        format!("{text}: {detail:.LONGEST_MESSAGE$}")
    })
}

/// The error for a reply whose status is no success. `body` is JSON, XML, HTML or nothing.
pub(super) fn refused(status: u16, request_id: Option<String>, body: &str) -> Error {
    let parsed = ErrorBody::parse(body);
    let message: String = match &parsed.message {
        Some(message) => message.trim().chars().take(LONGEST_MESSAGE).collect(),
        None => format!("HTTP {status} with no error text from MaxCompute"),
    };
    let code = parsed.code.as_deref().map(|code| {
        let code = odps_number(code).unwrap_or(code.trim());
        code.chars().take(100).collect::<String>()
    });
    let number = odps_number(&message);
    let kind = kind_of(number.into_iter().chain(code.as_deref())).unwrap_or(match status {
        // The vendor's clients repeat a 308 at the same address.
        308 | 429 => ErrorKind::Throttled,
        300..=399 => ErrorKind::Configuration,
        401 => ErrorKind::Authentication,
        403 => ErrorKind::PermissionDenied,
        404 => ErrorKind::NotFound,
        _ => ErrorKind::Service,
    });
    let code = code.or(number.map(str::to_owned));
    let advice = remedy(kind, status, code.as_deref().unwrap_or_default(), &message);
    let error =
        Error::new(kind, message).with_reply(status, code, request_id.or(parsed.request_id));
    advice.into_iter().fold(error, Error::advise)
}

fn kind_of<'a>(mut codes: impl Iterator<Item = &'a str>) -> Option<ErrorKind> {
    codes.find_map(|code| Some(KINDS.iter().find(|(_, known)| known.contains(&code))?.0))
}

/// The first `ODPS-` with seven digits in `text`.
pub(crate) fn odps_number(text: &str) -> Option<&str> {
    text.match_indices("ODPS-")
        .filter_map(|(start, _)| text.get(start..start + 12))
        .find(|found| found[5..].bytes().all(|byte| byte.is_ascii_digit()))
}

fn remedy(kind: ErrorKind, status: u16, code: &str, message: &str) -> Option<&'static str> {
    let about_quota = code == "QuotaNotExist" || message.to_lowercase().contains("quota");
    Some(match (kind, code) {
        (ErrorKind::Throttled, _) => "Lower max_connections, or use a larger quota",
        _ if about_quota && status < 500 => {
            "Set the storage option quota_name to a data transfer quota that this identity is \
             granted. Metered access is named \"pay-as-you-go\", and the tenant must switch on \
             the Storage API for it"
        }
        (_, "RequestTimeTooSkewed") => "Set this machine's clock",
        (_, EXPIRED_CREDENTIALS) => {
            "The credentials have expired: pass a credential_provider, which can renew them"
        }
        (ErrorKind::Authentication, _) => {
            "Check the access key, and that the endpoint is in the project's region"
        }
        (ErrorKind::Configuration, _) => {
            "Redirects are not followed, since they would pass on credentials: set the endpoint \
             to the service's own address"
        }
        (ErrorKind::SessionExpired | ErrorKind::TableChanged, _) => "Run the job again",
        _ => return None,
    })
}

/// Whether the service asks for a V2 signature in place of V4.
pub(super) fn wants_v2_signature(error: &Error) -> bool {
    let says = |text| error.message().to_lowercase().contains(text);
    match error.code().unwrap_or_default() {
        "InternalServerError" => says("need ak v3 support") || says("accesskey acl denied"),
        "InvalidParameter" => says("odps-0410051"),
        "AuthorizationRequired" | "Unauthorized" => says("invalid or missing"),
        _ => false,
    }
}

/// Whether the service may not know the path at all, as opposed to the table.
pub(super) fn is_unknown_route(error: &Error) -> bool {
    let explained = kind_of(error.code().into_iter().chain(odps_number(error.message())));
    matches!(error.status(), Some(404 | 501)) && explained.is_none()
}

/// The error for an exchange that broke off.
pub(crate) fn interrupted(error: reqwest::Error, url: &Url) -> Error {
    let (never_sent, timed_out) = (error.is_connect(), error.is_timeout());
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    });
    let cause = root.last().map(ToString::to_string).unwrap_or_default();
    let host = url.authority();
    if !never_sent {
        let what = if timed_out {
            "fell silent for longer than read_timeout"
        } else {
            "broke"
        };
        let message = format!("the connection to {host} {what}: {cause}");
        return Error::new(ErrorKind::Connection, message);
    }
    let message = format!("cannot connect to {host}: {cause}");
    Error::new(ErrorKind::Connection, message).never_sent()
}

/// As [`interrupted`], with advice on MaxCompute's addresses.
pub(super) fn broken(error: reqwest::Error, url: &Url) -> Error {
    let (error, host) = (interrupted(error, url), url.authority());
    if !error.had_no_effect() {
        return error;
    }
    let internal = ["aliyun-inc.com", "-vpc.", "-internal."];
    let advice = if error.message().contains("certificate") {
        "If a proxy or a private deployment has its own authority, set SSL_CERT_FILE to its \
         certificate"
    } else if internal.iter().any(|mark| host.contains(mark)) {
        "This address is reachable only inside Alibaba Cloud's VPC. From outside, set endpoint \
         and tunnel_endpoint to the region's public addresses, which end in aliyun.com"
    } else {
        "Check endpoint and tunnel_endpoint. A VPC address is reachable only inside that VPC"
    };
    error.advise(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_found_in_json_xml_and_messages() {
        let xml = "<Error><Code>NoSuchTable</Code><Message>gone</Message>\
                   <RequestId>r1</RequestId></Error>";
        let error = refused(404, None, xml);
        assert_eq!(
            (error.kind(), error.request_id()),
            (ErrorKind::NotFound, Some("r1"))
        );

        let json = r#"{"Code":"ODPS-0110054: No free slot - ","Message":"busy"}"#;
        let error = refused(400, None, json);
        assert_eq!(
            (error.kind(), error.code()),
            (ErrorKind::Throttled, Some("ODPS-0110054"))
        );

        let error = refused(502, None, "<html><body>Bad Gateway</body></html>");
        assert!(error.is_transient() && !error.had_no_effect());
    }

    #[test]
    fn an_unreachable_vpc_address_is_explained() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = async {
            Ok(http
                .get(format!("http://{closed}"))
                .send()
                .await
                .unwrap_err())
        };
        let failure = crate::Call::new(request).wait().unwrap();
        let named = Url::parse("https://dt.cn-hangzhou-vpc.maxcompute.aliyun-inc.com").unwrap();
        let error = broken(failure, &named);
        assert!(error.had_no_effect());
        assert!(error.message().contains("only inside Alibaba Cloud's VPC"));
    }
}
