//! The vendor's three forms of connection URL. No error repeats any of it: it holds a password.

use std::collections::HashMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use secrecy::SecretString;

use crate::error::{Error, Result};
use crate::options::unquote;

const LONGEST_URL: usize = 16 << 10;
/// What the vendor's client assumes.
const TOKEN_LIFETIME: Duration = Duration::from_secs(2 * 3600);
const FORM: &str = "clickzetta://user:password@instance.host/workspace?virtualcluster=name";
const ESCAPES: &str = "In a user or password, write @ as %40, & as %26, + as %2B and % as %25";
/// Each parameter's spellings in lower case, with ours first.
const PARAMETERS: [&[&str]; 9] = [
    &["virtualcluster", "vcluster", "vc"],
    &["schema"],
    &["workspace"],
    &["instance"],
    &["username", "user"],
    &["password"],
    &["protocol", "use_http"],
    &["magic_token"],
    &["token_expire_time_ms"],
];

pub(super) enum Login {
    Token(SecretString),
    Password(String, SecretString),
}

pub(super) struct Address {
    pub service: Url,
    pub instance: String,
    pub workspace: String,
    pub schema: String,
    pub virtual_cluster: String,
    pub login: Login,
    pub token_lifetime: Duration,
}

#[derive(Default)]
struct Parts(HashMap<&'static str, String>);

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let url = unquote(url);
        if url.len() > LONGEST_URL {
            return Err(wrong(format_args!("is longer than {LONGEST_URL} bytes")));
        }
        let mut parts = Parts::default();
        let after_jdbc = without_prefix(url, "jdbc:").unwrap_or(url);
        let host = match without_prefix(after_jdbc, "clickzetta://") {
            Some(rest) => parts.read_url(rest)?,
            None => parts.read_go_form(url)?,
        };

        let protocol = parts.take("protocol").unwrap_or("https".into());
        if !matches!(protocol.as_str(), "http" | "https") {
            return Err(wrong("has a protocol other than http or https"));
        }
        let login = match parts.take("magic_token") {
            Some(token) => Login::Token(token.into()),
            None => Login::Password(parts.need("username")?, parts.need("password")?.into()),
        };
        let token_lifetime = match parts.take("token_expire_time_ms").map(|ms| ms.parse()) {
            None => TOKEN_LIFETIME,
            Some(Ok(0)) => Duration::MAX,
            Some(Ok(milliseconds)) => Duration::from_millis(milliseconds),
            Some(Err(_)) => return Err(wrong("has a token_expire_time_ms that is no number")),
        };
        Ok(Self {
            service: Url::parse(&format!("{protocol}://{host}"))
                .map_err(|cause| wrong(format_args!("has an unusable host ({cause})")))?,
            instance: parts.need("instance")?,
            workspace: parts.need("workspace")?,
            schema: parts.take("schema").unwrap_or("public".into()),
            virtual_cluster: parts.need("virtualcluster")?,
            login,
            token_lifetime,
        })
    }
}

impl Parts {
    /// Reads `user:password@instance.host/workspace?query`, and gives the service's host.
    fn read_url(&mut self, text: &str) -> Result<String> {
        let (user, password, (instance, host, path, query)) = split_login(text, |rest| {
            let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
            let (host, path) = location.split_once('/')?;
            let bare_address = host.split(':').next()?.parse::<std::net::Ipv4Addr>();
            let (instance, host) = host.split_once('.').filter(|_| bare_address.is_err())?;
            let fits = is_host(instance) && is_host(host) && !path.contains('@');
            fits.then_some((instance, host, path, query))
        })?;
        let below_api = without_prefix(path, "api/").filter(|rest| !rest.is_empty());
        let workspace = below_api.unwrap_or(path).trim_end_matches('/');
        if workspace.contains('/') {
            return Err(wrong("has a path other than /workspace or /api/workspace"));
        }
        self.set("username", decode(user)?)?;
        self.set("password", decode(password)?)?;
        self.set("instance", instance.into())?;
        self.set("workspace", decode(workspace)?)?;
        self.read_query(query)?;
        Ok(format!("{host}{}", below_api.map_or("", |_| "/api")))
    }

    /// Reads `user:password@https(host)/schema?query`, whose user and password have no escapes.
    fn read_go_form(&mut self, text: &str) -> Result<String> {
        let (user, password, (protocol, host, rest)) = split_login(text, |rest| {
            let (protocol, rest) = rest.split_once('(')?;
            let (host, rest) = rest.split_once(")/")?;
            let fits = is_host(protocol) && host.trim_end_matches('/').split('/').all(is_host);
            fits.then_some((protocol, host, rest))
        })?;
        let (schema, query) = rest.split_once('?').unwrap_or((rest, ""));
        self.set("username", user.into())?;
        self.set("password", password.into())?;
        self.set("protocol", protocol.to_ascii_lowercase())?;
        self.set("schema", decode(schema)?)?;
        self.read_query(query).map(|()| host.into())
    }

    fn read_query(&mut self, query: &str) -> Result<()> {
        let pairs = query.split('&').filter(|pair| !pair.trim().is_empty());
        for (number, pair) in (1..).zip(pairs) {
            let (key, value) = pair.split_once('=').unwrap_or_default();
            let key = key.trim().to_ascii_lowercase();
            // A misspelt `schema` must not send rows to another table.
            let Some(known) = PARAMETERS.iter().find(|all| all.contains(&key.as_str())) else {
                let names = PARAMETERS.map(|all| all[0]).join(", ");
                return Err(wrong(format_args!(
                    "has an unknown parameter, number {number} after the ?. The known ones are \
                     {names}. {ESCAPES}"
                )));
            };
            let value = decode(&value.replace('+', " "))?;
            let value = match (key.as_str(), value.trim().to_ascii_lowercase()) {
                ("use_http", word) if word == "true" => "http".into(),
                ("use_http", word) if word == "false" => "https".into(),
                ("protocol", word) => word,
                ("password", _) => value,
                _ => value.trim().into(),
            };
            self.set(known[0], value)?;
        }
        Ok(())
    }

    fn set(&mut self, name: &'static str, value: String) -> Result<()> {
        if value.is_empty() || *self.0.entry(name).or_insert_with(|| value.clone()) == value {
            return Ok(());
        }
        Err(wrong(format_args!("gives two values for the {name}")))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    fn need(&mut self, name: &str) -> Result<String> {
        let lacking = || wrong(format_args!("gives no {name}. Write it as {FORM}"));
        self.take(name).ok_or_else(lacking)
    }
}

/// The user, the password, and what `read` makes of the rest. People do not escape the `@`, `/` or
/// `#` in a password, so the rest begins at the one place where `read` finds a host.
fn split_login<'a, T>(
    text: &'a str,
    read: impl Fn(&'a str) -> Option<T>,
) -> Result<(&'a str, &'a str, T)> {
    let logins = text
        .match_indices('@')
        .map(|(at, _)| (&text[..at], &text[at + 1..]));
    let mut readings = logins
        .chain([("", text)])
        .filter_map(|(login, rest)| Some((login, read(rest)?)));
    match (readings.next(), readings.next()) {
        (Some((login, rest)), None) => {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            Ok((user, password, rest))
        }
        (Some(_), Some(_)) => Err(wrong(format_args!("can be read in two ways. {ESCAPES}"))),
        (None, _) => Err(wrong(format_args!(
            "is not of the form {FORM}, nor the vendor's JDBC or Go form"
        ))),
    }
}

fn is_host(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(wrong(format_args!(
            "has an escape that is not UTF-8. {ESCAPES}"
        ))),
    }
}

fn wrong(problem: impl std::fmt::Display) -> Error {
    Error::argument(format!("url {problem}"))
}

/// The advice for a login that was refused.
pub(super) fn login_advice() -> String {
    format!("Check the login in url. {ESCAPES}, except in the Go form")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_label_is_the_instance_and_https_is_the_default() {
        for url in [
            "clickzetta://ann:pw@acme.region.example.com/sales?vcluster=etl",
            "ann:pw@https(region.example.com)/?vc=etl&workspace=sales&instance=acme",
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(address.service.as_str(), "https://region.example.com/");
            assert_eq!([address.instance, address.schema], ["acme", "public"]);
        }
    }

    #[test]
    fn no_host_is_guessed() {
        for (url, problem) in [
            ("clickzetta://ann:pw@127.0.0.1:1/w?vc=v", "not of the form"),
            ("clickzetta://ann:pw@localhost/w?vc=v", "not of the form"),
            ("clickzetta://ann:p@a.test/w?x@i.test/w?vc=v", "two ways"),
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(error.message().contains(problem), "{url}: {error}");
        }
    }
}
