//! Request signatures, versions 2 and 4.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha1::Sha1;
use sha2::Sha256;

const SIGNED_PREFIX: &str = "x-odps-";

/// The text that is signed. `path` lies below the endpoint, and `query` is not percent-encoded.
pub(crate) fn canonical_string(
    method: &str,
    headers: &HeaderMap,
    path: &str,
    query: &[(String, String)],
) -> String {
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let mut lines = vec![method.to_owned()];
    for name in ["content-md5", "content-type", "date"] {
        lines.push(headers.get(name).map(text).unwrap_or_default());
    }

    let mut signed: Vec<(&str, String)> = headers
        .iter()
        .map(|(name, value)| (name.as_str(), text(value)))
        .chain(query.iter().map(|(name, value)| (&**name, value.clone())))
        .filter(|(name, _)| name.starts_with(SIGNED_PREFIX))
        .collect();
    signed.sort();
    lines.extend(signed.iter().map(|(name, value)| format!("{name}:{value}")));

    let mut sorted: Vec<_> = query.iter().collect();
    sorted.sort();
    lines.push(with_query(path, sorted, str::to_owned));
    lines.join("\n")
}

/// `path?a=1&b`: a parameter without a value is written as its name alone.
pub(crate) fn with_query<'a>(
    path: &str,
    query: impl IntoIterator<Item = &'a (String, String)>,
    encode: impl Fn(&str) -> String,
) -> String {
    let mut text = path.to_owned();
    for (position, (name, value)) in query.into_iter().enumerate() {
        text.push(if position == 0 { '?' } else { '&' });
        text.push_str(name);
        if !value.is_empty() {
            text.push('=');
            text.push_str(&encode(value));
        }
    }
    text
}

/// The `Authorization` value of version 2.
pub(crate) fn authorization_v2(id: &str, secret: &str, canonical: &str) -> String {
    format!("ODPS {id}:{}", signature(secret.as_bytes(), canonical))
}

/// The `Authorization` value of version 4. `day` is the UTC `yyyymmdd` of the `Date` header.
pub(crate) fn authorization_v4(
    id: &str,
    secret: &str,
    day: &str,
    region: &str,
    canonical: &str,
) -> String {
    let scope = [day, region, "odps", "aliyun_v4_request"];
    let key = scope
        .iter()
        .fold(format!("aliyun_v4{secret}").into_bytes(), |key, part| {
            mac::<Hmac<Sha256>>(&key, part)
        });
    format!(
        "ODPS {id}/{}:{}",
        scope.join("/"),
        signature(&key, canonical)
    )
}

fn signature(key: &[u8], canonical: &str) -> String {
    STANDARD.encode(mac::<Hmac<Sha1>>(key, canonical))
}

fn mac<M: Mac + KeyInit>(key: &[u8], message: &str) -> Vec<u8> {
    let mut mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(message.as_bytes());
    mac.finalize().into_bytes().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "EXAMPLEID";
    const SECRET: &str = "example-secret";

    fn canonical(
        method: &str,
        extra: &[(&'static str, &str)],
        path: &str,
        query: &[(&str, &str)],
    ) -> String {
        let mut headers = HeaderMap::new();
        headers.insert("date", "Thu, 05 Mar 2026 08:09:10 GMT".parse().unwrap());
        for (name, value) in extra {
            headers.insert(*name, value.parse().unwrap());
        }
        let query: Vec<_> = query
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        canonical_string(method, &headers, path, &query)
    }

    // The expected values are the output of PyODPS's signer.
    #[test]
    fn discovery_request() {
        let query = [
            ("service", ""),
            ("quotaName", "pay-as-you-go"),
            ("curr_project", "demo"),
        ];
        let text = canonical("GET", &[], "/projects/demo/tunnel", &query);
        assert_eq!(
            text,
            "GET\n\n\nThu, 05 Mar 2026 08:09:10 GMT\n\
             /projects/demo/tunnel?curr_project=demo&quotaName=pay-as-you-go&service"
        );
        assert_eq!(
            authorization_v2(ID, SECRET, &text),
            "ODPS EXAMPLEID:TCTBCB3EqxdoHWnM4UG+dbvk1Kc="
        );
    }

    #[test]
    fn storage_request_in_both_versions() {
        let headers = [
            ("content-type", "application/json; charset=utf-8"),
            ("x-odps-max-storage-route-token", "rt1"),
            ("accept-encoding", "zstd"),
        ];
        let query = [
            ("Action", "TableRead"),
            ("Target", "projects.demo.schemas.default.tables.orders"),
            ("SessionId", "s1"),
            ("Index", "0"),
            ("curr_project", "demo"),
        ];
        let text = canonical("POST", &headers, "/api/storage/v2", &query);
        assert_eq!(
            authorization_v2(ID, SECRET, &text),
            "ODPS EXAMPLEID:7bynIbDg8HhQjG01b7RibQjVpMQ="
        );
        assert_eq!(
            authorization_v4(ID, SECRET, "20260305", "cn-hangzhou", &text),
            "ODPS EXAMPLEID/20260305/cn-hangzhou/odps/aliyun_v4_request:eT8pK9h2a7e68ihg9an65hPyFks="
        );
    }

    #[test]
    fn query_values_are_signed_unencoded() {
        let query = [
            ("partitions", ""),
            ("partition", "city='杭州 east',ds='2026/03'"),
            ("curr_project", "demo"),
        ];
        let text = canonical("GET", &[], "/projects/demo/tables/orders", &query);
        assert_eq!(
            authorization_v4(ID, SECRET, "20260305", "cn-hangzhou", &text),
            "ODPS EXAMPLEID/20260305/cn-hangzhou/odps/aliyun_v4_request:sgPWYbkeD3w2oETbVRDD5YnWFGg="
        );
    }
}
