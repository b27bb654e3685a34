//! Calls a node's HTTP API: one request to a connection. No error repeats a password.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::terminal::escape;
use crate::cli::Failure;
use crate::cli::tls::{ClientOptions, Connector, Socket};

const DEFAULT_LOGIN: &str = "guest";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Outlasts the longest that a node waits before it answers, which is for a drain.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Far more than the status of 100,000 queues. It stops a wrong server from filling the memory.
const ANSWER_SIZE_MAX: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Any node's HTTP port, as http[s]://[USER:PASSWORD@]HOST:PORT
    #[arg(long, default_value = "http://127.0.0.1:15672")]
    url: String,

    /// The user to log in as [default: the URL's, or guest]
    #[arg(long)]
    user: Option<String>,

    /// A file that holds the password [default: the URL's password, or guest]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    #[command(flatten)]
    tls: ClientOptions,
}

pub struct Api {
    url: Url,
    /// `HOST:PORT`
    address: String,
    authorization: String,
    tls: Option<Connector>,
}

impl Api {
    pub fn new(options: &Connection) -> Result<Self, Failure> {
        let url = Url::parse(&options.url).ok().filter(|url| {
            // An unescaped `/`, `?` or `#` in a password would turn the text before it into a host.
            let is_bare = url.path() == "/" && url.query().is_none() && url.fragment().is_none();
            matches!(url.scheme(), "http" | "https") && is_bare
        });
        let url = url.ok_or(
            "--url must be http[s]://[USER:PASSWORD@]HOST:PORT, with special characters percent-encoded",
        )?;

        let decode = |part: &str| match part {
            "" => DEFAULT_LOGIN.into(),
            _ => percent_decode_str(part).collect::<Vec<u8>>(),
        };
        let user = match &options.user {
            Some(user) => user.clone().into_bytes(),
            None => decode(url.username()),
        };
        let password = match &options.password_file {
            Some(path) => std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?
                .trim_end_matches(['\r', '\n'])
                .into(),
            None => decode(url.password().unwrap_or_default()),
        };

        let (host, port) = (url.host_str(), url.port_or_known_default());
        let tls =
            (url.scheme() == "https").then(|| options.tls.connector(host.unwrap_or_default()));
        Ok(Self {
            tls: tls.transpose()?,
            address: format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default()),
            authorization: STANDARD.encode([user, password].join(&b':')),
            url,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.call("GET", path, "")
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Failure> {
        self.call("POST", path, &body.to_string())
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<T, Failure> {
        let Self {
            address,
            authorization,
            ..
        } = self;

        // An answer to HTTP/1.0 is never chunked, and ends with its connection.
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Basic {authorization}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let stream = self.connect();
        let stream = stream.map_err(|error| format!("cannot connect to {address}: {error}"))?;
        let answer = exchange(stream, &request);
        let answer = answer.map_err(|error| format!("no answer from {address}: {error}"))?;

        let foreign = || format!("{address} does not answer as a Warren node's HTTP port does");
        let (status, body) = split_answer(&answer).ok_or_else(foreign)?;
        if status == "200" {
            return Ok(serde_json::from_str(body).map_err(|_| foreign())?);
        }

        let refusal: Value = serde_json::from_str(body).unwrap_or_default();
        let reason = escape(refusal["reason"].as_str().ok_or_else(foreign)?);
        Err(match status {
            "401" => format!("{address} refused the login: {reason}").into(),
            _ => reason.into(),
        })
    }

    fn connect(&self) -> io::Result<Socket> {
        let mut outcome = Err(io::Error::other("the name has no address"));

        for address in self.url.socket_addrs(|| None)? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }

        let stream = outcome?;
        stream.set_write_timeout(Some(ANSWER_TIMEOUT))?;
        stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        match &self.tls {
            Some(connector) => connector.secure(stream),
            None => Ok(stream.into()),
        }
    }
}

fn exchange(mut stream: Socket, request: &str) -> io::Result<Vec<u8>> {
    stream.write_all(request.as_bytes())?;

    let mut answer = Vec::new();
    match stream.take(ANSWER_SIZE_MAX).read_to_end(&mut answer) {
        Ok(0) => Err(io::Error::other("it closed the connection")),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::ErrorKind::TimedOut.into())
        }
        // A server that refuses a request before it has read it all may reset the connection.
        Err(error) if answer.is_empty() => Err(error),
        _ => Ok(answer),
    }
}

/// The status code and the body.
fn split_answer(answer: &[u8]) -> Option<(&str, &str)> {
    let (head, body) = str::from_utf8(answer).ok()?.split_once("\r\n\r\n")?;
    let status = head.strip_prefix("HTTP/")?.split_whitespace().nth(1)?;
    Some((status, body))
}
